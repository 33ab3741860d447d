"""Each host's share of the cluster's state, and what changed in it since a recent revision.

An item is one dataplane message: an endpoint, a policy, a profile, an IP set, a route. A share
holds a host's endpoints and, by reference count, every item that those need.

No queue is kept for a host. A share records only the revision at which each key last changed, and
the host is sent the current form of those keys. So bursts coalesce, and a slow host costs no more
than a snapshot. Updates are sorted by rank, and removals follow in reverse rank, so a host never
has an item that refers to a missing one.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count, islice

from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.items import key_of, rank_of

# The share that all hosts get. No node can have this name.
EVERY_HOST = ""

_MAX_REMOVALS = 1024


class Item:
    """One dataplane message. It is encoded once for all the hosts that get it.

    `rest` is a further part of the message, encoded already, which many items may share.
    """

    __slots__ = ("_encoded", "_rest", "holders", "key", "needs", "rank")
    is_sent = True

    def __init__(
        self, message: ToDataplane, needs: tuple["Item", ...] = (), rest: bytes = b""
    ) -> None:
        self.key = key_of(message)
        self.rank = rank_of(message)
        self.needs = needs
        self.holders: set[Share] = set()
        self._encoded = message.SerializeToString()
        self._rest = rest

    def encode_full(self) -> bytes:
        return self._encoded + self._rest

    def encode_delta(self, revision: int) -> bytes:
        """What brings a host that had this item at that revision up to date."""
        return self.encode_full()


class ItemGroup(Item):
    """Items that many endpoints need together. A share counts them once, not per endpoint."""

    __slots__ = ()
    is_sent = False
    _numbers = count()

    def __init__(self, needs: tuple[Item, ...]) -> None:
        # No message begins with a zero byte.
        self.key = b"\0%d" % next(self._numbers)
        self.needs = needs
        self.holders = set()


@dataclass(slots=True)
class _Reference:
    item: Item
    since: int
    count: int = 0


class Share:
    """One host's part of the cluster's state."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.references: dict[bytes, _Reference] = {}
        # Key to (revision, rank), oldest first. A key that is not held stands for a removal.
        self._changes: dict[bytes, tuple[int, int]] = {}
        self.last_change = 0
        self.oldest_revision = 0

    def note_change(self, item: Item, revision: int) -> None:
        self._changes.pop(item.key, None)
        self._changes[item.key] = (revision, item.rank)
        self.last_change = revision
        if len(self._changes) > len(self.references) + 2 * _MAX_REMOVALS:
            for key in list(islice(self._changes, _MAX_REMOVALS)):
                self.oldest_revision = self._changes.pop(key)[0]

    def forget_changes(self, revision: int) -> None:
        self._changes.clear()
        self.last_change = self.oldest_revision = revision

    def snapshot(self) -> list[bytes]:
        items = (reference.item for reference in self.references.values() if reference.item.is_sent)
        return [item.encode_full() for item in sorted(items, key=lambda item: item.rank)]

    def updates_since(self, revision: int) -> list[bytes]:
        updates, removals = [], []
        for key, (changed, rank) in reversed(self._changes.items()):
            if changed <= revision:
                break
            reference = self.references.get(key)
            if reference is None:
                removals.append((rank, key))
            elif reference.since > revision:
                updates.append((rank, reference.item.encode_full()))
            else:
                updates.append((rank, reference.item.encode_delta(revision)))
        updates.sort(key=lambda update: update[0])
        return [encoded for _, encoded in updates + sorted(removals, reverse=True)]


class Shares:
    """All hosts' shares. A host holds an item for as long as something it holds needs it."""

    def __init__(self) -> None:
        self.revision = 0
        self._shares = {EVERY_HOST: Share(EVERY_HOST)}
        self._touched: set[str] = set()

    def add(self, host: str, item: Item) -> None:
        if host not in self._shares:
            self._shares[host] = Share(host)
        self._incref(self._shares[host], item)

    def remove(self, host: str, item: Item) -> None:
        self._decref(self._shares[host], item)

    def rewrite(
        self, item: Item, message: ToDataplane, needs: tuple[Item, ...] = (), rest: bytes = b""
    ) -> None:
        encoded = message.SerializeToString()
        if (encoded, rest) != (item._encoded, item._rest):
            self.note_change(item)
        item._encoded, item._rest = encoded, rest
        if needs != item.needs:
            needed_before, item.needs = item.needs, needs
            # Hold first, so that what both versions need is not dropped and sent again.
            for share in item.holders:
                for needed in needs:
                    self._incref(share, needed)
                for needed in needed_before:
                    self._decref(share, needed)

    def note_change(self, item: Item) -> None:
        for share in item.holders:
            self._note(share, item)

    def take_touched(self) -> set[str]:
        """The hosts, perhaps with EVERY_HOST, whose share changed since this was last asked."""
        touched, self._touched = self._touched, set()
        return touched

    def forget_changes(self) -> None:
        for share in self._shares.values():
            share.forget_changes(self.revision)

    def last_change(self, host: str) -> int:
        return max(share.last_change for share in self._shares_of(host))

    def snapshot(self, host: str) -> list[bytes]:
        return [update for share in self._shares_of(host) for update in share.snapshot()]

    def updates_since(self, host: str, revision: int) -> list[bytes] | None:
        """None if that revision is too long ago."""
        shares = self._shares_of(host)
        if any(revision < share.oldest_revision for share in shares):
            return None
        return [update for share in shares for update in share.updates_since(revision)]

    def _shares_of(self, host: str) -> list[Share]:
        return [self._shares[name] for name in (EVERY_HOST, host) if name in self._shares]

    def _note(self, share: Share, item: Item) -> None:
        if item.is_sent:
            share.note_change(item, self.revision)
            self._touched.add(share.host)

    def _incref(self, share: Share, item: Item) -> None:
        reference = share.references.get(item.key)
        if reference is None:
            reference = share.references[item.key] = _Reference(item, self.revision)
            item.holders.add(share)
            self._note(share, item)
            for needed in item.needs:
                self._incref(share, needed)
        reference.count += 1

    def _decref(self, share: Share, item: Item) -> None:
        reference = share.references[item.key]
        reference.count -= 1
        if reference.count == 0:
            del share.references[item.key]
            item.holders.remove(share)
            self._note(share, item)
            for needed in item.needs:
                self._decref(share, needed)


class Broadcast:
    """The items that every host gets, whatever its endpoints: pools, hosts and routes."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._items: dict[Hashable, Item] = {}

    def put(self, source: Hashable, message: ToDataplane | None) -> None:
        """Each source has at most one message, always about the same thing. None withdraws it."""
        item = self._items.get(source)
        if item and message:
            self._shares.rewrite(item, message)
        elif item:
            self._shares.remove(EVERY_HOST, self._items.pop(source))
        elif message:
            self._items[source] = Item(message)
            self._shares.add(EVERY_HOST, self._items[source])
