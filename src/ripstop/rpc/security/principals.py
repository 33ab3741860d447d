"""Kerberos names: their parts, `_HOST`, and the `auth_to_local` rules that make users of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from ripstop.rpc.errors import AuthenticationError

HOST_PLACEHOLDER = "_HOST"
MAX_PATTERN_CHOICES = 1000

_PRINCIPAL = re.compile(r"([^/@\\]+)(?:/([^/@\\]+))?(?:@([^/@\\]+))?")
_RULE = re.compile(
    r"""(?: DEFAULT
          | RULE: \[ (?P<components>[0-9]{1,3}) : (?P<template>[^\]]*) \]
            (?: \( (?P<filter>[^)]*) \) )?
            (?: s/ (?P<search>[^/]*) / (?P<replacement>[^/]*) / (?P<everywhere>g)? )?
        ) /? (?P<lower>L)? \s*""",
    re.VERBOSE,
)


class Principal(NamedTuple):
    name: str
    host: str | None = None
    realm: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _PRINCIPAL.fullmatch(text.strip())
        if match is None:
            raise ValueError(f"{text!r} is not a Kerberos principal: write NAME[/HOST][@REALM]")
        return cls(*match.groups())

    def on_host(self, hostname: str) -> Self:
        """With `_HOST` replaced, in lower case as Hadoop does it."""
        return self._replace(host=hostname.lower()) if self.host == HOST_PLACEHOLDER else self

    def __str__(self) -> str:
        host = f"/{self.host}" if self.host else ""
        return self.name + host + (f"@{self.realm}" if self.realm else "")


def parse_pattern(text: str) -> list[Principal]:
    """One principal, perhaps with wildcards, for each choice among the pattern's ``{a,b}``."""
    pending, choices = [text], []
    while pending:
        pattern = pending.pop()
        if group := re.search(r"\{([^{}]*)\}", pattern):
            before, after = pattern[: group.start()], pattern[group.end() :]
            pending += [before + choice + after for choice in reversed(group[1].split(","))]
        elif "{" in pattern or "}" in pattern:
            raise ValueError(f"the braces in the principal {text!r} do not match")
        else:
            choices.append(Principal.parse(pattern))
        if len(pending) + len(choices) > MAX_PATTERN_CHOICES:
            raise ValueError(f"{text!r} has over {MAX_PATTERN_CHOICES} choices; use a * instead")
    return choices


@dataclass(frozen=True)
class _Rule:
    components: int | None
    """None for DEFAULT."""
    template: str
    filter: re.Pattern[str] | None
    search: re.Pattern[str] | None
    replacement: str
    everywhere: bool
    lower: bool

    @classmethod
    def parse(cls, match: re.Match[str]) -> Self:
        components = int(match["components"]) if match["components"] else None
        template = match["template"] or ""
        for number in re.findall(r"\$([0-9]*)", template):
            if not number or int(number) > (components or 0):
                raise ValueError(f"${number} is not one of $0 to ${components}")
        filter_, search = (
            None if pattern is None else re.compile(pattern, re.ASCII)
            for pattern in match.group("filter", "search")
        )
        replacement = _python_replacement(match["replacement"] or "")
        if search is not None:
            search.sub(replacement, "")  # Refuses a reference to a group that is not there.
        everywhere, lower = map(bool, match.group("everywhere", "lower"))
        return cls(components, template, filter_, search, replacement, everywhere, lower)

    def apply(self, principal: Principal, default_realm: str) -> str | None:
        if self.components is None:
            return principal.name if principal.realm == default_realm else None
        parts = [principal.realm or "", principal.name, *filter(None, [principal.host])]
        if len(parts) - 1 != self.components:
            return None
        name = re.sub(r"\$([0-9]+)", lambda match: parts[int(match[1])], self.template)
        if self.filter is not None and not self.filter.fullmatch(name):
            return None
        if self.search is not None:
            name = self.search.sub(self.replacement, name, count=0 if self.everywhere else 1)
        return name.lower() if self.lower else name


def _python_replacement(java: str) -> str:
    """In Java, `$1` is a group, and a backslash makes the next character literal."""

    def translate(match: re.Match[str]) -> str:
        return rf"\g<{match[1]}>" if match[1] else match[2].replace("\\", r"\\")

    return re.sub(r"\$([0-9])|\\(.)", translate, java)


def _parse_rules(text: str) -> Iterator[_Rule]:
    position = len(text) - len(text.lstrip())
    while position < len(text):
        match = _RULE.match(text, position)
        try:
            if match is None:
                raise ValueError("write DEFAULT or RULE:[n:template](filter)s/from/to/")
            yield _Rule.parse(match)
        except (ValueError, re.error) as error:
            line = text.count("\n", 0, position) + 1
            rule = text[position:].splitlines()[0]
            raise ValueError(f"auth_to_local, line {line}, at {rule!r}: {error}") from None
        position = match.end()


class AuthToLocal:
    """The rules of `hadoop.security.auth_to_local`; the first that applies decides."""

    def __init__(self, rules: str, default_realm: str) -> None:
        self._rules = list(_parse_rules(rules))
        self._default_realm = default_realm

    def user(self, name: str) -> str:
        """Raises AuthenticationError unless the rules give a plain user name."""
        if name and "/" not in name and "@" not in name:
            return name
        match = _PRINCIPAL.fullmatch(name)
        if match is None:
            raise AuthenticationError(f"{name!r} is not of the form NAME[/HOST][@REALM]")
        principal = Principal(*match.groups())
        for rule in self._rules:
            user = rule.apply(principal, self._default_realm)
            if user is None:
                continue
            if not user or "/" in user or "@" in user:
                raise AuthenticationError(f"auth_to_local turns {name} into {user!r}, not a user")
            return user
        raise AuthenticationError(f"no auth_to_local rule applies to {name}")
