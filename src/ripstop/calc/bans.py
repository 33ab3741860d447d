"""Bans and block lists, which every host gets as IP sets that no rule names."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from ripstop.calc.ip_sets import IpSet, IpSets
from ripstop.calc.shares import EVERY_HOST, Item, Shares
from ripstop.messages.bans import BAN, Countdown
from ripstop.messages.dataplane_pb2 import IPSetUpdate, ToDataplane
from ripstop.policy.bans import Ban, Networks
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import Entity

RemainingMs = Callable[[Key], int | None]


class _ListSpec(NamedTuple):
    id: str
    selector: None = None
    has_ports: bool = False

    def members_of(self, entity: Entity | None) -> list[str]:
        return []


class _BanItem(Item):
    """Tells how long is left at the moment of sending, so that no two clocks need agree."""

    def __init__(self, message: ToDataplane, remaining_ms: Callable[[], int | None]) -> None:
        super().__init__(message)
        self._remaining_ms = remaining_ms

    def encode_full(self) -> bytes:
        if (remaining := self._remaining_ms()) is None:
            return super().encode_full()
        more = ToDataplane(ipset_update=IPSetUpdate(members=[str(Countdown(remaining))]))
        return super().encode_full() + more.SerializeToString()


class Bans:
    def __init__(self, sets: IpSets, shares: Shares, remaining_ms: RemainingMs) -> None:
        self._sets = sets
        self._shares = shares
        self._remaining_ms = remaining_ms
        self._bans: dict[Key, Item] = {}
        self._lists: dict[Key, tuple[IpSet, Networks]] = {}

    def on_changes(self, changes: Mapping[Key, Object | None]) -> None:
        for key, item in changes.items():
            if key.kind in ("Ban", "BlockList"):
                put = self._put_ban if key.kind == "Ban" else self._put_list
                put(key, f"{BAN}{key.kind}/{key.name}", item if isinstance(item, Ban) else None)

    def _put_ban(self, key: Key, id: str, ban: Ban | None) -> None:
        if old := self._bans.pop(key, None):
            self._shares.remove(EVERY_HOST, old)
        if ban:
            update = IPSetUpdate(id=id, type=IPSetUpdate.NET, members=ban.networks)
            remaining_ms = partial(self._remaining_ms, key)
            self._bans[key] = _BanItem(ToDataplane(ipset_update=update), remaining_ms)
            self._shares.add(EVERY_HOST, self._bans[key])

    def _put_list(self, key: Key, id: str, ban: Ban | None) -> None:
        ip_set, before = self._lists.pop(key, (None, Networks({})))
        if ban:
            if ip_set is None:
                ip_set = self._sets.acquire(_ListSpec(id))
                self._shares.add(EVERY_HOST, ip_set)
            ip_set.change(ban.networks.without(before), before.without(ban.networks))
            self._lists[key] = ip_set, ban.networks
        elif ip_set:
            self._shares.remove(EVERY_HOST, ip_set)
            self._sets.release([ip_set])
