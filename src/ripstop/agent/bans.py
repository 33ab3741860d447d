"""The manager of bans. It ends them by the host's boot clock, with or without a controller."""

import math
from collections.abc import Iterable, Iterator

from ripstop.agent.manager import Manager
from ripstop.host.state import DesiredState
from ripstop.host.updates import BanDelta, BanUpdate
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.bans import BAN, Countdown
from ripstop.plumbing.boot_clock import boot_ms, end_of, mark
from ripstop.plumbing.clock import now_ms

_SINGLE_BAN = f"{BAN}Ban/"


def with_deadlines(updates: Iterable[pb.ToDataplane]) -> Iterator[pb.ToDataplane]:
    """Notes in each ban when it arrived, so that a restart does not begin its time anew."""
    for update in updates:
        members = update.ipset_update.members
        for index, member in enumerate(members if _may_end(update.ipset_update.id) else ()):
            if (countdown := Countdown.parse(member)) and not countdown.began:
                left = countdown.remaining_ms
                members[index] = str(Countdown(left, now_ms() + left, mark()))
        yield update


def _may_end(id: str) -> bool:
    return id.startswith(_SINGLE_BAN)


class BanManager(Manager):
    def __init__(self, rules: DesiredState) -> None:
        self._rules = rules
        self._ends_ms: dict[str, int] = {}
        self._next_end_ms = math.inf
        self._hosts: dict[str, tuple[str, ...]] = {}
        self._hosts_changed = False

    @property
    def seconds_to_next_end(self) -> float:
        return (self._next_end_ms - boot_ms()) / 1000

    def on_update(self, update: object) -> None:
        match update:
            case BanUpdate(id, members):
                self._ends_ms.pop(id, None)
                for each in filter(None, map(Countdown.parse, members if _may_end(id) else ())):
                    self._ends_ms[id] = end_of(each.began, each.remaining_ms, each.deadline_ms)
                    self._next_end_ms = min(self._next_end_ms, self._ends_ms[id])
                self._rules.bans.replace(id, members)
            case BanDelta(id, added, removed):
                self._rules.bans.change(id, added, removed)
            case pb.HostUpdate():
                self._hosts[update.hostname] = update.ipv4_addr, update.ipv6_addr
                self._hosts_changed = True
            case pb.HostRemove():
                self._hosts.pop(update.hostname, None)
                self._hosts_changed = True

    def end_due(self) -> None:
        """Call it in every turn, even one that can apply nothing."""
        now = boot_ms()
        if now >= self._next_end_ms:
            for id in [id for id, end in self._ends_ms.items() if end <= now]:
                del self._ends_ms[id]
                self._rules.bans.replace(id, ())
            self._next_end_ms = min(self._ends_ms.values(), default=math.inf)

    def complete_deferred_work(self) -> None:
        if self._hosts_changed and self._rules.bans:
            self._rules.set_host_addresses(a for each in self._hosts.values() for a in each if a)
            self._hosts_changed = False
