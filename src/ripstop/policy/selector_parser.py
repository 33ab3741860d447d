"""Calico's selector syntax."""

import re
from functools import lru_cache
from typing import NoReturn

from ripstop.policy.selector import (
    ALL,
    GLOBAL,
    Has,
    In,
    Selector,
    Substring,
    all_of,
    any_of,
    negate,
)

MAX_KEY_LENGTH = 512
MAX_NESTING = 32

_SPACE = re.compile(r"[ \t]*")
_KEY = re.compile(r"[A-Za-z0-9_./-]+")
_VALUE = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OPERATOR = re.compile(
    r"==|!=|(?:contains|starts[ \t]*with|ends[ \t]*with|not[ \t]*in|in)(?![A-Za-z0-9_./-])"
)
_SUBSTRING_OPERATORS = {name.replace(" ", ""): name for name in Substring.TESTS}


class SelectorError(ValueError):
    def __init__(self, problem: str, column: int, cure: str) -> None:
        super().__init__(f"{problem} at column {column}; {cure}")
        self.problem = problem
        self.column = column
        self.cure = cure


@lru_cache(maxsize=1024)
def parse_selector(text: str, *, prefix: str = "", everything: Selector = ALL) -> Selector:
    """Raises `SelectorError`.

    `prefix` goes before each label key. `everything` is what `all()` and a blank selector mean.
    """
    return _Parser(text, prefix, everything).whole()


class _Parser:
    def __init__(self, text: str, prefix: str, everything: Selector) -> None:
        self.text = text
        self.prefix = prefix
        self.everything = everything
        self.at = 0
        self.skip_to(0)

    def whole(self) -> Selector:
        if self.at == len(self.text):
            return self.everything
        selector = self.alternatives(0)
        if self.text.startswith(")", self.at):
            self.fail("the end", "remove the bracket, or add the ( that it closes")
        if self.at < len(self.text):
            self.fail("&& or ||", "join terms with && (and) or || (or)")
        return selector

    def alternatives(self, depth: int) -> Selector:
        operands = [self.conjunction(depth)]
        while self.take("||"):
            operands.append(self.conjunction(depth))
        return any_of(*operands)

    def conjunction(self, depth: int) -> Selector:
        operands = [self.operand(depth)]
        while self.take("&&"):
            operands.append(self.operand(depth))
        return all_of(*operands)

    def operand(self, depth: int) -> Selector:
        negated = False
        while self.take("!"):
            negated = not negated
        selector = self.term(depth)
        return negate(selector) if negated else selector

    def term(self, depth: int) -> Selector:
        selector: Selector
        if self.take("("):
            if depth == MAX_NESTING:
                problem = f"brackets nest more than {MAX_NESTING} deep"
                raise SelectorError(problem, self.at, "simplify the selector")
            selector = self.alternatives(depth + 1)
        elif self.take("has("):
            selector = Has(self.key())
        elif self.take("all("):
            selector = self.everything
        elif self.take("global("):
            selector = GLOBAL
        else:
            return self.comparison()
        if not self.take(")"):
            self.fail(")", "close the bracket; has() takes one key, and all() none")
        return selector

    def comparison(self) -> Selector:
        key = self.key()
        found = self.scan(_OPERATOR)
        if not found:
            self.fail(
                "an operator",
                "write key == 'value' or has(key); the other operators are "
                "!=, in, not in, contains, starts with and ends with",
            )
        operator = "".join(found[0].split())
        if operator in _SUBSTRING_OPERATORS:
            return Substring(key, _SUBSTRING_OPERATORS[operator], self.value())
        selector = In(key, self.values() if operator.endswith("in") else [self.value()])
        return negate(selector) if operator in ("!=", "notin") else selector

    def key(self) -> str:
        found = self.scan(_KEY)
        if not found:
            self.fail("a label key", "write a term such as app == 'web', with the key unquoted")
        if len(found[0]) > MAX_KEY_LENGTH:
            problem = f"a label key is longer than {MAX_KEY_LENGTH} characters"
            raise SelectorError(problem, found.start() + 1, "shorten it")
        return self.prefix + found[0]

    def value(self) -> str:
        found = self.scan(_VALUE)
        if not found:
            self.fail("a quoted value", "put the value between straight quotes, as in 'web'")
        return found[0][1:-1]

    def values(self) -> list[str]:
        cure = "write a set as {'a', 'b'}"
        if not self.take("{"):
            self.fail("{", cure)
        values = []
        while not self.take("}"):
            values.append(self.value())
            if not self.take(",") and not self.text.startswith("}", self.at):
                self.fail("a comma or }", cure)
        return values

    def take(self, token: str) -> bool:
        found = self.text.startswith(token, self.at)
        if found:
            self.skip_to(self.at + len(token))
        return found

    def scan(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.skip_to(found.end())
        return found

    def skip_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.at = space.end() if space else position

    def fail(self, expected: str, cure: str) -> NoReturn:
        rest = self.text[self.at : self.at + 20]
        found = repr(rest) if rest else "the end"
        raise SelectorError(f"expected {expected} but found {found}", self.at + 1, cure)
