"""What the follower needs of the controller, which stores the objects."""

from collections.abc import Mapping
from typing import Protocol

from ripstop.manifests import Document
from ripstop.policy.base import Key


class Sink(Protocol):
    """A source is one resource, by name. A position is a resourceVersion of that source."""

    def expect(self, source: str, kind: str) -> None:
        """Called first, for each source in order of precedence."""

    def take(
        self, source: str, position: int, changes: Mapping[Key, tuple[Document | None, str]]
    ) -> None:
        """Each change is what to enforce, if anything, and what is wrong, if anything.

        A source's first call gives all its objects. Calls with no `await` between them take
        effect together.
        """

    def position(self, source: str) -> int:
        """The newest position that any controller has stored."""

    def distrust(self, source: str, position: int) -> None:
        """That stored position belongs to a history that the API server no longer has."""

    def report(self, source: str, trouble: str) -> None:
        """Why the source cannot be followed just now; empty once it can."""
