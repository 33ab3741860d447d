"""The IP sets that rules refer to: one for each distinct selector, or selector and port name."""

import base64
import hashlib
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol

from ripstop.calc.label_index import LabelIndex
from ripstop.calc.shares import Item, Shares
from ripstop.messages.dataplane_pb2 import IPSetDeltaUpdate, IPSetUpdate, ToDataplane
from ripstop.messages.names import DOMAIN
from ripstop.policy.entities import Entity
from ripstop.policy.network import Network, protocol_name
from ripstop.policy.selector import Selector

_REMEMBERED_REVISIONS = 256
_REMEMBERED_FLIPS = 1024


@lru_cache(maxsize=1 << 17)
def _text_of(net: Network) -> str:
    """Cached, so that all the sets that hold an address share one string."""
    return str(net)


def _id(kind: str, *identity: object) -> str:
    """The same on every controller, so that a host can move between them."""
    digest = hashlib.sha256(repr(identity).encode()).digest()
    return f"{kind}:{base64.urlsafe_b64encode(digest[:18]).decode()}"


class Spec(Protocol):
    """What a set holds. Hashable, and equal for the same set."""

    @property
    def id(self) -> str: ...

    @property
    def selector(self) -> Selector | None: ...

    @property
    def has_ports(self) -> bool: ...

    def members_of(self, entity: Entity | None) -> list[str]:
        """What an entity that the selector matches brings; for None, what is always in."""


class DomainsSpec(NamedTuple):
    """A rule's own domains. As a set, they close the rule to a host that does not know them."""

    domains: frozenset[str]
    selector: None = None
    has_ports: bool = False

    @property
    def id(self) -> str:
        return _id("d", *sorted(self.domains))

    def members_of(self, entity: Entity | None) -> list[str]:
        return [DOMAIN + domain for domain in sorted(self.domains)]


class SetSpec(NamedTuple):
    selector: Selector
    port_name: str = ""
    protocol: int | None = None

    @property
    def id(self) -> str:
        return _id("n" if self.port_name else "s", self.selector.text, *self[1:])

    @property
    def has_ports(self) -> bool:
        return bool(self.port_name)

    def members_of(self, entity: Entity | None) -> list[str]:
        if entity is None:
            return []
        if not self.port_name:
            return [*map(_text_of, entity.nets), *(DOMAIN + each for each in entity.domains)]
        return [
            f"{net.network_address},{protocol_name(protocol)}:{port}"
            for name, protocol, port in entity.ports
            if name == self.port_name and self.protocol in (None, protocol)
            for net in entity.nets
        ]


class IpSet(Item):
    """Keeps its recent changes, so that a host that has it is sent only the difference."""

    def __init__(self, spec: Spec, changed: set["IpSet"]) -> None:
        self.spec = spec
        self.id = spec.id
        self.users = 0
        self._changed = changed
        # Two entities may bring the same member.
        self._counts = dict.fromkeys(spec.members_of(None), 1)
        # For this batch, and then by revision: whether each touched member was in before.
        self._was_member: dict[str, bool] = {}
        self._history: deque[tuple[int, dict[str, bool]]] = deque()
        self._remembers_from = 0
        # By the number of missed changes; None for the whole set.
        self._encodings: dict[int | None, bytes] = {}
        super().__init__(self._as_update())

    def on_match(self, old: Entity | None, new: Entity | None) -> None:
        before, after = self.spec.members_of(old), self.spec.members_of(new)
        if before != after:
            self._count(after, +1)
            self._count(before, -1)

    def _count(self, members: Iterable[str], step: int) -> None:
        for member in members:
            before = self._counts.get(member, 0)
            if before + step:
                self._counts[member] = before + step
            else:
                del self._counts[member]
            self._was_member.setdefault(member, before > 0)
            self._changed.add(self)

    def end_batch(self, revision: int) -> bool:
        """Whether the batch changed the members."""
        flips = self._flips(self._was_member)
        self._was_member = {}
        if not flips:
            return False
        self._encodings.clear()
        if not self.holders or len(flips) > _REMEMBERED_FLIPS:
            self.forget_changes(revision)
            return True
        self._history.append((revision, flips))
        if len(self._history) > _REMEMBERED_REVISIONS:
            self._remembers_from = self._history.popleft()[0]
        return True

    def forget_changes(self, revision: int) -> None:
        self._history.clear()
        self._encodings.clear()
        self._remembers_from = revision

    def whole(self) -> bytes:
        if None not in self._encodings:
            self._encodings[None] = self._as_update().SerializeToString()
        return self._encodings[None]

    def change_since(self, revision: int) -> bytes:
        if revision < self._remembers_from:
            return self.whole()
        missed = []
        for changed, flips in reversed(self._history):
            if changed <= revision:
                break
            missed.append(flips)
        # Hosts at different revisions that missed the same changes share one encoding.
        if len(missed) not in self._encodings:
            earliest = {member: was for flips in missed for member, was in flips.items()}
            self._encodings[len(missed)] = self._as_delta(earliest).SerializeToString()
        return self._encodings[len(missed)]

    def _flips(self, was_member: dict[str, bool]) -> dict[str, bool]:
        return {m: was for m, was in was_member.items() if was != (m in self._counts)}

    def _as_update(self) -> ToDataplane:
        kind = IPSetUpdate.ADDRESS_AND_PORT if self.spec.has_ports else IPSetUpdate.NET
        return ToDataplane(ipset_update=IPSetUpdate(id=self.id, type=kind, members=self._counts))

    def _as_delta(self, was_member: dict[str, bool]) -> ToDataplane:
        delta = IPSetDeltaUpdate(id=self.id)
        for member, was in self._flips(was_member).items():
            (delta.removed_members if was else delta.added_members).append(member)
        return ToDataplane(ipset_delta_update=delta)


class IpSets:
    def __init__(self, index: LabelIndex, shares: Shares) -> None:
        self._index = index
        self._shares = shares
        self._sets: dict[Spec, IpSet] = {}
        self._changed: set[IpSet] = set()
        self._released: set[IpSet] = set()

    def acquire(self, spec: Spec) -> IpSet:
        if spec not in self._sets:
            self._sets[spec] = IpSet(spec, self._changed)
            if spec.selector:
                self._index.watch(spec.selector, self._sets[spec])
        self._sets[spec].users += 1
        return self._sets[spec]

    def release(self, items: Iterable[Item]) -> None:
        for item in items:
            assert isinstance(item, IpSet)
            item.users -= 1
            self._released.add(item)

    def end_batch(self) -> None:
        for changed in self._changed:
            if changed.end_batch(self._shares.revision):
                self._shares.note_change(changed)
        # Only now: until its last user was rewritten, a host may still have held the set.
        for unused in (item for item in self._released if not item.users):
            if unused.spec.selector:
                self._index.unwatch(unused.spec.selector, unused)
            del self._sets[unused.spec]
        self._changed.clear()
        self._released.clear()

    def forget_changes(self) -> None:
        for address_set in self._sets.values():
            address_set.forget_changes(self._shares.revision)
