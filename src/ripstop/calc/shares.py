"""Each host's share of the cluster's state, and what changed in it since a recent revision.

An item is one dataplane message: an endpoint, a policy, a profile, an IP set, a route. A share
holds a host's endpoints and, by reference count, every item that those need. It exists only once
`Calculation.work_out` has made it.

No queue is kept for a host. A share records only the revision at which each key last changed, and
the host is sent the current form of those keys. So bursts coalesce, and a slow host costs no more
than a snapshot. Updates are sorted by rank, and removals follow in reverse rank, so a host never
has an item that refers to a missing one.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import count, islice, takewhile
from operator import attrgetter

from pyroaring import BitMap, FrozenBitMap

from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.items import key_of, rank_of

# The share that all hosts get. No node can have this name.
EVERY_HOST = ""

_MAX_REMOVALS = 1024
_NO_HOLDERS = FrozenBitMap()


class Item:
    """One dataplane message. It is encoded once for all the hosts that get it."""

    __slots__ = ("_encoded", "_key", "holders", "needs", "rank")
    is_sent = True

    def __init__(self, message: ToDataplane, needs: tuple["Item", ...] = ()) -> None:
        self._key = key_of(message)
        self.rank = rank_of(message)
        self.needs = needs
        self.holders: BitMap | FrozenBitMap = _NO_HOLDERS
        """The numbers of the shares that hold it. With one, as most have, it is that share's."""
        self._encoded = message.SerializeToString()

    @property
    def key(self) -> bytes:
        return self._key

    def encode_full(self) -> bytes:
        return self._encoded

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
        self._key = b"\0%d" % next(self._numbers)
        self.needs = needs
        self.holders = _NO_HOLDERS


class Share:
    """One host's part of the cluster's state."""

    def __init__(self, host: str, number: int) -> None:
        self.host = host
        self.number = number
        self.alone = FrozenBitMap([number])
        self.roots: dict[Item, None] = {}
        """What it was given. It also holds all that those need."""
        self.size = 0
        self.further_references: dict[Item, int] = {}
        """Beyond the first, which is the only one that most items have."""
        # Key to (revision, rank, since when it is held, item or None if removed), oldest first.
        self._changes: dict[bytes, tuple[int, int, int, Item | None]] = {}
        self.last_change = 0
        self.oldest_revision = 0

    def note_change(self, item: Item, revision: int, *, is_new: bool = False) -> None:
        key = item.key
        earlier = self._changes.pop(key, None)
        since = revision if is_new else earlier[2] if earlier else 0
        held = item if self.number in item.holders else None
        self._changes[key] = (revision, item.rank, since, held)
        self.last_change = revision
        if len(self._changes) > self.size + 2 * _MAX_REMOVALS:
            self._forget(list(islice(self._changes, _MAX_REMOVALS)))

    def forget_changes(self, revision: int) -> None:
        self._changes.clear()
        self.last_change = self.oldest_revision = revision

    def forget_until(self, revision: int) -> None:
        changes = self._changes
        self._forget(list(takewhile(lambda key: changes[key][0] <= revision, changes)))

    def _forget(self, oldest: list[bytes]) -> None:
        for key in oldest:
            self.oldest_revision = self._changes.pop(key)[0]
        if not self._changes:
            self._changes.clear()  # which gives its table back

    def snapshot(self) -> list[bytes]:
        held, needs = dict(self.roots), list(self.roots)
        while needs := [each for item in needs for each in item.needs if each not in held]:
            held |= dict.fromkeys(needs)
        items = (item for item in held if item.is_sent)
        return [item.encode_full() for item in sorted(items, key=attrgetter("rank"))]

    def updates_since(self, revision: int) -> list[bytes]:
        updates, removals = [], []
        for key, (changed, rank, since, item) in reversed(self._changes.items()):
            if changed <= revision:
                break
            if item is None:
                removals.append((rank, key))
            elif since > revision:
                updates.append((rank, item.encode_full()))
            else:
                updates.append((rank, item.encode_delta(revision)))
        updates.sort(key=lambda update: update[0])
        return [encoded for _, encoded in updates + sorted(removals, reverse=True)]


class Shares:
    """All hosts' shares. A host holds an item for as long as something it holds needs it."""

    def __init__(self) -> None:
        self.revision = 0
        self._shares: dict[str, Share] = {}
        self._numbered: dict[int, Share] = {}
        self._numbers = count()
        self._touched: set[str] = set()
        self._filling: Share | None = None
        with self.filling(EVERY_HOST):
            pass

    def __contains__(self, host: str) -> bool:
        return host in self._shares

    @property
    def has_hosts(self) -> bool:
        return len(self._shares) > 1

    @contextmanager
    def filling(self, host: str) -> Iterator[None]:
        """Makes the share. What it held before this revision is not known."""
        share = self._filling = Share(host, next(self._numbers))
        self._shares[host] = self._numbered[share.number] = share
        share.forget_changes(self.revision)
        yield
        self._filling = None

    def drop(self, host: str) -> None:
        """Its items must have been removed."""
        del self._numbered[self._shares.pop(host).number]

    def add(self, host: str, item: Item) -> None:
        self._shares[host].roots[item] = None
        self._incref(self._shares[host], item)

    def remove(self, host: str, item: Item) -> None:
        del self._shares[host].roots[item]
        self._decref(self._shares[host], item)

    def rewrite(self, item: Item, message: ToDataplane, needs: tuple[Item, ...] = ()) -> None:
        encoded = message.SerializeToString()
        if encoded != item._encoded:
            self.note_change(item)
            item._encoded = encoded
        self.set_needs(item, needs)

    def set_needs(self, item: Item, needs: tuple[Item, ...]) -> None:
        if needs != item.needs:
            needed_before, item.needs = item.needs, needs
            # Hold first, so that what both versions need is not dropped and sent again.
            for share in map(self._numbered.__getitem__, item.holders):
                for needed in needs:
                    self._incref(share, needed)
                for needed in needed_before:
                    self._decref(share, needed)

    def note_change(self, item: Item) -> None:
        for number in item.holders:
            self._note(self._numbered[number], item)

    def take_touched(self) -> set[str]:
        """The hosts, perhaps with EVERY_HOST, whose share changed since this was last asked."""
        touched, self._touched = self._touched, set()
        return touched

    def forget_changes(self) -> None:
        for share in self._shares.values():
            share.forget_changes(self.revision)

    def remembers_changes(self, host: str) -> bool:
        return self._shares[host].oldest_revision < self._shares[host].last_change

    def forget_until(self, host: str, revision: int) -> None:
        """The host has that revision, and should it lose it, it can take a snapshot."""
        self._shares[host].forget_until(revision)

    def last_change(self, host: str) -> int:
        """Any revision may have changed a share that is not worked out."""
        if share := self._shares.get(host):
            return max(share.last_change, self._shares[EVERY_HOST].last_change)
        return self.revision

    def snapshot(self, host: str) -> list[bytes]:
        return [update for share in self._shares_of(host) for update in share.snapshot()]

    def updates_since(self, host: str, revision: int) -> list[bytes] | None:
        """None if that revision is too long ago."""
        shares = self._shares_of(host)
        if any(revision < share.oldest_revision for share in shares):
            return None
        return [update for share in shares for update in share.updates_since(revision)]

    def _shares_of(self, host: str) -> list[Share]:
        return [self._shares[EVERY_HOST], self._shares[host]]

    def _note(self, share: Share, item: Item, *, is_new: bool = False) -> None:
        if item.is_sent:
            share.note_change(item, self.revision, is_new=is_new)
            self._touched.add(share.host)

    def _incref(self, share: Share, item: Item) -> None:
        holders = item.holders
        if share.number in holders:
            share.further_references[item] = share.further_references.get(item, 0) + 1
            return
        if isinstance(holders, BitMap):
            holders.add(share.number)
        else:
            item.holders = BitMap([*holders, share.number]) if holders else share.alone
        share.size += 1
        if share is not self._filling:
            self._note(share, item, is_new=True)
        for needed in item.needs:
            self._incref(share, needed)

    def _decref(self, share: Share, item: Item) -> None:
        further = share.further_references.pop(item, 0)
        if further > 1:
            share.further_references[item] = further - 1
        elif not further:
            if isinstance(item.holders, BitMap):
                item.holders.remove(share.number)
            else:
                item.holders = _NO_HOLDERS
            share.size -= 1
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
