"""What the banks need of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.kernel.firewall.expiring import ExpiringSets, ExpiringStore
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.rules.compiler.closed import ClosedRules
from ripstop.rules.dns import EXPIRING
from ripstop.rules.form import Item
from ripstop.rules.names import digest
from ripstop.rules.ruleset import Changes, Ruleset

SET = "set"


class FirewallError(OSError):
    """The kernel, or a program that talks to it, refused."""


class Part(NamedTuple):
    """A chain or a set in the kernel. One item of a ruleset may take several."""

    kind: str
    """SET, or the backend's word for where a chain is."""
    name: str

    @property
    def owner(self) -> str:
        return self.name.partition(".")[0]

    @property
    def expires(self) -> bool:
        return self.kind == SET and self.name.startswith(EXPIRING)


class Write(NamedTuple):
    """The arguments of `Tables.write`."""

    prefix: str
    ruleset: Ruleset
    changes: Changes


Content = Collection[object]
"""A set's elements, or a chain's comments in order; only ever compared."""


def comment(rendered: str | bytes, note: str) -> str:
    """Each rule carries a digest of itself, since no backend reads a rule back as it was given."""
    return f"rs:{digest(rendered, 8)} {note}".rstrip()


class Tables(ABC):
    """Our chains and sets of one family. The `prefix` of names is a bank's, or empty."""

    is_nftables = False

    def __init__(self, family: Family, store: ExpiringStore) -> None:
        self.family = family
        self.expiring = ExpiringSets(store)
        self.expiring_found: set[str] = set()
        """The expiring sets that the last `read` saw. Its result leaves them out."""
        self.writes = 0
        self.events_fd: int | None = None
        """If the backend announces changes: a descriptor, drained by `has_news`."""
        self.present: dict[str, dict[Part, int]] = {}
        """What the kernel is believed to have, by owner, each part with its `summary`."""

    def read(self) -> dict[Part, Content]:
        found = self._read()
        self.expiring_found = {part.name for part in found if part.expires}
        for name in self.expiring_found:
            del found[Part(SET, name)]
        self.present = {}
        for part, content in found.items():
            self.present.setdefault(part.owner, {})[part] = self.summary(part, content)
        return found

    @staticmethod
    def summary(part: Part, content: Content) -> int:
        return len(content) if part.kind == SET else hash(content)

    @abstractmethod
    def _read(self) -> dict[Part, Content]: ...

    def numbers(self, prefixes: tuple[str, ...]) -> dict[str, set[int]]:
        """The keys of the sets whose names begin so, if the backend has sets of numbers."""
        return {}

    @abstractmethod
    def expected(self, prefix: str, name: str, item: Item) -> Iterator[tuple[Part, Content]]:
        """What `read` would find of the item."""

    @abstractmethod
    def prepare(self) -> bool:
        """Repairs the table and its counters; True if they needed it."""

    @abstractmethod
    def write(self, prefix: str, ruleset: Ruleset, changes: Changes) -> None:
        """In any number of steps, but a small change to the base chains takes one a table."""

    def write_together(self, *writes: Write) -> None:
        """In order, and in one step if the backend can."""
        for each in writes:
            self.write(*each)

    def shield(self, closed: ClosedRules, marks: Marks, grace: GracePeriod) -> bool:
        """Has a flush put these rules in force, if the backend can. Call it once ours are whole.

        True if the shield had to be repaired.
        """
        return False

    @abstractmethod
    def may_be_disturbed(self) -> bool:
        """A cheap test of whether `read` could find something that we did not write."""

    def has_news(self) -> bool:
        """Whether the announcements on `events_fd` call for a check."""
        return self.may_be_disturbed()

    @abstractmethod
    def drop_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def remove(self) -> list[str]:
        """Removes all that is ours, and says what that was."""

    @abstractmethod
    def close(self) -> None: ...
