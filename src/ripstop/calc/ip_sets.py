"""The IP sets that rules refer to: one for each distinct selector, or selector and port name."""

import base64
import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

from ripstop.calc.dependencies import RefCounter
from ripstop.calc.label_index import LabelIndex
from ripstop.calc.shares import Item, Shares
from ripstop.messages.dataplane_pb2 import IPSetDeltaUpdate, IPSetUpdate, ToDataplane
from ripstop.messages.names import DOMAIN
from ripstop.policy.entities import Entity
from ripstop.policy.network import protocol_name
from ripstop.policy.selector import Selector

_MIN_MEMBERS_KEPT_ENCODED = 100
_MAX_DELTAS = 256
_MAX_DELTA_MEMBERS = 1024
# In the deltas of all sets together. A host that needs an older one is sent that set whole.
_MAX_REMEMBERED_MEMBERS = 20_000


def _id(kind: str, *identity: object) -> str:
    """The same on every controller, so that a host can move between them."""
    digest = hashlib.sha256(repr(identity).encode()).digest()
    return f"{kind}:{base64.urlsafe_b64encode(digest[:18]).decode()}"


class IpSetSpec(Protocol):
    """What a set holds. Hashable, and equal for the same set."""

    @property
    def id(self) -> str: ...

    @property
    def selector(self) -> Selector | None: ...

    @property
    def has_ports(self) -> bool: ...

    def members_of(self, entity: Entity | None) -> Sequence[str]:
        """The members that a matching entity adds; for None, the constant members."""


class DomainsSpec(NamedTuple):
    """A rule's domains, sent as a set: on a host that ignores domains it matches nothing."""

    domains: frozenset[str]
    selector: None = None
    has_ports: bool = False

    @property
    def id(self) -> str:
        return _id("d", *sorted(self.domains))

    def members_of(self, entity: Entity | None) -> list[str]:
        return [DOMAIN + domain for domain in sorted(self.domains)]


class SelectorSpec(NamedTuple):
    selector: Selector
    port_name: str = ""
    protocol: int | None = None

    @property
    def id(self) -> str:
        return _id("n" if self.port_name else "s", self.selector.text, *self[1:])

    @property
    def has_ports(self) -> bool:
        return bool(self.port_name)

    def members_of(self, entity: Entity | None) -> Sequence[str]:
        if entity is None:
            return ()
        if self.port_name:
            return [
                f"{address},{protocol_name(protocol)}:{port}"
                for name, protocol, port in entity.ports
                if name == self.port_name and self.protocol in (None, protocol)
                for address in entity.addresses
            ]
        if entity.domains:
            return [*entity.cidrs, *(DOMAIN + each for each in entity.domains)]
        return entity.cidrs


class IpSet(Item):
    """Keeps its recent changes, so that a host that has it is sent only the difference."""

    __slots__ = (
        *("_changed", "_counts", "_encodings", "_history", "_oldest_revision"),
        *("id", "spec"),
    )

    def __init__(self, spec: IpSetSpec, changed: dict["IpSet", dict[str, bool]]) -> None:
        self.spec = spec
        self.id = spec.id
        self._changed = changed
        """For this batch, of all sets: whether each touched member was in before."""
        # Two entities may bring the same member.
        self._counts: dict[str, int] = {}
        # The same, by revision.
        self._history: list[tuple[int, dict[str, bool]]] = []
        self._oldest_revision = 0
        # By the number of missed changes.
        self._encodings: dict[int, bytes] = {}
        super().__init__(self._as_update())

    def start_with(self, entities: Iterable[Entity]) -> None:
        """No host has the set, so this is no change."""
        members = map(self.spec.members_of, chain([None], entities))
        self._counts = dict(Counter(chain.from_iterable(members)))
        self._encoded = b""

    def on_match(self, old: Entity | None, new: Entity | None) -> None:
        before, after = self.spec.members_of(old), self.spec.members_of(new)
        if before != after:
            self._count(after, +1)
            self._count(before, -1)

    def change(self, added: Iterable[str], removed: Iterable[str]) -> None:
        """For a set whose members come from no entity."""
        self._count(added, +1)
        self._count(removed, -1)

    def _count(self, members: Iterable[str], step: int) -> None:
        was_member = self._changed.setdefault(self, {})
        for member in members:
            before = self._counts.get(member, 0)
            if before + step:
                self._counts[member] = before + step
            else:
                del self._counts[member]
            was_member.setdefault(member, before > 0)

    def end_batch(self, revision: int) -> int:
        """How many members the batch added or removed."""
        delta = self._net_changes(self._changed[self])
        if not delta:
            return 0
        self._encoded = b""
        self._encodings.clear()
        if not self.holders or len(delta) > _MAX_DELTA_MEMBERS:
            self.forget_until(revision)
        else:
            self._history.append((revision, delta))
        if len(self._history) > _MAX_DELTAS:
            self.forget_until(self._history[0][0])
        return len(delta)

    def forget_until(self, revision: int) -> None:
        while self._history and self._history[0][0] <= revision:
            del self._history[0]
        self._encodings.clear()
        self._oldest_revision = max(self._oldest_revision, revision)

    def encode_full(self) -> bytes:
        encoded = self._encoded or self._as_update().SerializeToString()
        # Small sets are many, and quick to encode again.
        if len(self._counts) >= _MIN_MEMBERS_KEPT_ENCODED:
            self._encoded = encoded
        return encoded

    def encode_delta(self, revision: int) -> bytes:
        if revision < self._oldest_revision:
            return self.encode_full()
        missed = []
        for changed, delta in reversed(self._history):
            if changed <= revision:
                break
            missed.append(delta)
        # Hosts at different revisions that missed the same changes share one encoding.
        if len(missed) not in self._encodings:
            earliest = {member: was for delta in missed for member, was in delta.items()}
            self._encodings[len(missed)] = self._as_delta(earliest).SerializeToString()
        return self._encodings[len(missed)]

    def _net_changes(self, was_member: dict[str, bool]) -> dict[str, bool]:
        return {m: was for m, was in was_member.items() if was != (m in self._counts)}

    def _as_update(self) -> ToDataplane:
        kind = IPSetUpdate.ADDRESS_AND_PORT if self.spec.has_ports else IPSetUpdate.NET
        return ToDataplane(ipset_update=IPSetUpdate(id=self.id, type=kind, members=self._counts))

    def _as_delta(self, was_member: dict[str, bool]) -> ToDataplane:
        delta = IPSetDeltaUpdate(id=self.id)
        for member, was in self._net_changes(was_member).items():
            (delta.removed_members if was else delta.added_members).append(member)
        return ToDataplane(ipset_delta_update=delta)


class IpSets:
    def __init__(self, index: LabelIndex, shares: Shares) -> None:
        self._index = index
        self._shares = shares
        self._sets: dict[IpSetSpec, IpSet] = {}
        self._changed: dict[IpSet, dict[str, bool]] = {}
        self._users = RefCounter[Item]()
        # Each delta's revision, set and size, oldest first.
        self._deltas: deque[tuple[int, IpSet, int]] = deque()
        self._remembered = 0

    def acquire(self, spec: IpSetSpec) -> IpSet:
        ip_set = self._sets.get(spec)
        if ip_set is None:
            ip_set = self._sets[spec] = IpSet(spec, self._changed)
            ip_set.start_with(self._index.watch(spec.selector, ip_set) if spec.selector else ())
        self._users.acquire(ip_set)
        return ip_set

    def release(self, items: Iterable[Item]) -> None:
        self._users.release(items)

    def end_batch(self) -> None:
        for changed in self._changed:
            if size := changed.end_batch(self._shares.revision):
                self._shares.note_change(changed)
                self._remember(changed, size)
        # Only now: until its last user was rewritten, a host may still have held the set.
        for unused in self._users.take_unused():
            assert isinstance(unused, IpSet)
            if unused.spec.selector:
                self._index.unwatch(unused.spec.selector, unused)
            del self._sets[unused.spec]
            unused.start_with(())  # as `_deltas` may still name it
        self._changed.clear()

    def _remember(self, ip_set: IpSet, size: int) -> None:
        if size > _MAX_DELTA_MEMBERS or not ip_set.holders:
            return
        self._deltas.append((self._shares.revision, ip_set, size))
        self._remembered += size
        while self._remembered > _MAX_REMEMBERED_MEMBERS:
            revision, oldest, size = self._deltas.popleft()
            oldest.forget_until(revision)
            self._remembered -= size

    def forget_changes(self) -> None:
        for ip_set in self._sets.values():
            ip_set.forget_until(self._shares.revision)
