"""Ends each ban on time, and refuses one that would do nothing.

A ban says until when it lasts. The time of day is asked once, when the ban is stored, and from
then on the boot clock counts, as for a trial. Hosts count for themselves too.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from ripstop.controller.catalog import Catalog
from ripstop.controller.edits import Edit
from ripstop.controller.excerpts import Excerpts
from ripstop.controller.facts import facts_of
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Unavailable
from ripstop.messages.records_pb2 import BanRecord
from ripstop.plumbing.boot_clock import boot_ms, end_of, mark
from ripstop.plumbing.clock import now_ms, timestamp
from ripstop.policy.bans import Ban
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster

log = logging.getLogger(__name__)

PREFIX = "bans/"
_CHECK_SECONDS = 0.5


class BanDeadlines:
    def __init__(self, replica: Replica, catalog: Catalog) -> None:
        self._replica = replica
        self._catalog = catalog
        self._ends_ms: dict[str, int] = {}

    def remaining_ms(self, key: Key) -> int | None:
        end = self._ends_ms.get(key.name)
        return None if end is None else max(0, end - boot_ms())

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if not key.startswith(PREFIX):
                continue
            name = key.removeprefix(PREFIX)
            self._ends_ms.pop(name, None)
            if value is not None:
                record = BanRecord.FromString(value)
                # Another controller has only just begun it, whatever the two clocks say.
                deadline_ms = record.deadline_ms if reloaded else now_ms() + record.duration_ms
                self._ends_ms[name] = end_of(record.began, record.duration_ms, deadline_ms)

    def before_commit(self, txn: Transaction) -> None:
        for key, new in self._catalog.pending(txn).items():
            if key.kind != "Ban":
                continue
            old = self._catalog.objects.get(key)
            before, until = (o.until_ms if isinstance(o, Ban) else None for o in (old, new))
            if until == before:
                continue
            txn.changes[PREFIX + key.name] = None
            if until is not None:
                duration = max(0, until - now_ms())
                record = BanRecord(deadline_ms=until, duration_ms=duration, began=mark())
                txn.changes[PREFIX + key.name] = record.SerializeToString()

    async def remove_ended(self) -> None:
        """Every controller runs this. It is nobody's change, so the history does not list it."""

        def plan(txn: Transaction) -> None:
            for name in self._ended():
                self._catalog.delete(txn, Key("Ban", "", name))

        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if ended := self._ended():
                with suppress(Unavailable):
                    await self._replica.write(plan)
                    log.info("bans have ended: %s", ", ".join(ended))

    def _ended(self) -> list[str]:
        now = boot_ms()
        return [name for name, end in self._ends_ms.items() if end <= now]


def idle_bans(excerpts: Excerpts, nodes: Nodes, edit: Edit) -> Iterator[str]:
    """Whoever asks for one of these would believe an address shut out that is not."""
    bans = [ban for ban in edit.objects.values() if isinstance(ban, Ban) and ban.key.kind == "Ban"]
    if not bans or edit.followed:
        return
    single = {ip_address(net) for ban in bans for net in ban.networks if "/" not in net}
    cluster = Cluster(excerpts.around(single, edit).after(), facts=facts_of(nodes.statuses()))
    for ban in bans:
        if ban.has_ended(now_ms()):
            yield (
                f"{ban.key} has ended already by the controller's clock, which says "
                f"{timestamp(now_ms())}; give it a later end, or correct the clock"
            )
        [network, *more] = ban.networks
        if not more and "/" not in network and cluster.is_own(ip_address(network)):
            yield (
                f"{network} is the cluster's own address, which no ban stops; deny it by policy, "
                "or for a host run `ripstop credentials revoke`"
            )
