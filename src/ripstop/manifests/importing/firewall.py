"""What every reader makes: flat lists of rules, and how they differ from the original."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ripstop.manifests.files import Source, decode
from ripstop.manifests.importing.match import ANYTHING, Match
from ripstop.manifests.problems import ManifestError, Problem
from ripstop.policy.base import Origin
from ripstop.policy.network import ICMP_VERSIONS
from ripstop.policy.policies import Direction

MAX_BYTES = 4 << 20
MAX_RULES = 10_000
VERSIONS = (4, 6)
ROUTING = "routed traffic is not imported; if this host forwards, it needs applyOnForward policy"


class Action(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    REJECT = "reject"


class Rate(NamedTuple):
    """Of new connections from each source."""

    number: int
    unit: str
    burst: int


class Rule(NamedTuple):
    action: Action
    match: Match
    origin: Origin
    comment: str = ""
    rate: Rate | None = None
    is_default: bool = False
    """It is judged after the rules that are added later."""


class Effect(StrEnum):
    OPENS = "opens"
    CLOSES = "closes"
    EITHER = "may open or close"
    NOTE = "note"
    """Worth knowing, but no reason to stop."""

    @classmethod
    def of_losing(cls, *actions: Action | None) -> "Effect":
        effects = {cls.CLOSES if action is Action.ALLOW else cls.OPENS for action in actions}
        return effects.pop() if len(effects) == 1 and None not in actions else cls.EITHER


class Difference(NamedTuple):
    origin: Origin
    effect: Effect
    message: str


@dataclass
class Firewall:
    origin: Origin
    rules: dict[tuple[Direction, int], list[Rule]] = field(default_factory=dict)
    """By direction and IP version. The last of each list, and no other, matches anything."""
    differences: list[Difference] = field(default_factory=list)
    routed_defaults: list[Origin] = field(default_factory=list)
    """Where it says that routed traffic is denied unless a rule allows it."""

    def put(self, direction: Direction, version: int, rules: list[Rule]) -> None:
        """Keeps the rules that a packet can reach. What none of them matches is allowed."""
        kept: dict[Match, Rule] = {}
        for rule in [*rules, Rule(Action.ALLOW, ANYTHING, self.origin)]:
            if rule.match == ANYTHING:
                kept[ANYTHING] = rule._replace(is_default=True)
                break
            if ICMP_VERSIONS.get(rule.match.protocol or 0, version) == version:
                kept.setdefault(rule.match, rule)
        if len(kept) > MAX_RULES:
            raise too_many(self.origin)
        self.rules[direction, version] = list(kept.values())

    def differs(self, origin: Origin, effect: Effect, message: str) -> None:
        self.differences.append(Difference(origin, effect, message))

    def leaves_out(self, origin: Origin, effect: Effect, what: object) -> None:
        self.differs(origin, effect, f"left out, because Ripstop's rules lack {what}")

    def drops_routed_defaults(self, *, is_router: bool) -> None:
        message = (
            "this host forwards packets, and nothing would deny them any more; turn forwarding "
            "off, or write applyOnForward policy"
        )
        for origin in self.routed_defaults:
            self.differs(
                origin, *((Effect.OPENS, message) if is_router else (Effect.NOTE, ROUTING))
            )

    def logs(self, origin: Origin) -> None:
        self.differs(origin, Effect.NOTE, "logging is left out; `ripstop flows` shows the denies")

    def shares_rate(self, origin: Origin) -> None:
        message = (
            "a rate for all sources together becomes a rate for each, and the excess is dropped"
        )
        self.differs(origin, Effect.OPENS, message)


def refusal(origin: Origin, message: str, cure: str) -> ManifestError:
    return ManifestError([Problem(origin, "", message, cure)])


def too_many(origin: Origin) -> ManifestError:
    cure = "take long lists of addresses out, and put them in a GlobalNetworkSet"
    return refusal(origin, f"makes more than {MAX_RULES:,} rules", cure)


def read_text(path: Path) -> str:
    """`-` is standard input."""
    data = Source(str(path), None if str(path) == "-" else path, asked_for=True).read()
    if len(data) > MAX_BYTES:
        raise refusal(Origin(str(path)), f"larger than {MAX_BYTES >> 20} MiB", "check the path")
    return decode(data, str(path))


def read_settings(path: Path) -> dict[str, tuple[str, Origin]]:
    """The `NAME=value` lines of a file that a shell could read."""
    settings = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        name, is_set, value = line.partition("#")[0].partition("=")
        if is_set:
            name = name.strip().removeprefix("export ")
            settings[name] = value.strip().strip("\"'"), Origin(str(path), number)
    return settings
