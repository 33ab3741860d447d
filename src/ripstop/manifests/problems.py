"""What is wrong with an input, and what to do about it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ripstop.plumbing.text import printable
from ripstop.policy.base import Origin

TEMPLATE = re.compile(r"\{\{|\{%|\$\{|\$\(|\$[A-Z_]{2}")
RENDER_IT = (
    "give the chart's folder, or render it first, as in: helm template CHART | ripstop check -"
)
_SUBSTITUTE_IT = (
    "give it a value in Flux's postBuild, or fill it in first, as in: "
    "envsubst < FILE | ripstop check -"
)


@dataclass(frozen=True, slots=True)
class Problem:
    origin: Origin
    field: str
    message: str
    cure: str
    unsupported: bool = False
    """The document is valid, but says something that Ripstop cannot enforce."""

    def __str__(self) -> str:
        place = f"{self.origin}: {self.field}" if self.field else str(self.origin)
        return printable(f"{place}: {self.message}; {self.cure}")


class ManifestError(ValueError):
    """Holds every problem that was found. Its text has one line for each."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def unrendered(text: str) -> tuple[str, str] | None:
    """The message and the cure, if the text holds a template or a variable."""
    if not (found := TEMPLATE.search(text)):
        return None
    if found[0] == "$(":
        cure = "list this field under the kustomization's varReference, or use replacements"
        return f"{quoted(text)} holds a variable that nothing has filled in", cure
    if found[0].startswith("$"):
        return f"{quoted(text)} holds a variable that nothing has filled in", _SUBSTITUTE_IT
    return f"{quoted(text)} is an unrendered template", RENDER_IT


def quoted(text: str, limit: int = 60) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "...")
