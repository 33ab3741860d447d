"""Finds the workload that has an address, or had it recently."""

import time
from collections.abc import Mapping
from ipaddress import ip_address

from ripstop.controller.catalog import ObjectChanges
from ripstop.flows.record import FlowEnd
from ripstop.policy import labels
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import attached, attached_by
from ripstop.policy.inventory import Workload
from ripstop.policy.network import Address

_REMEMBER_SECONDS = 120.0


class WorkloadIndex:
    """A short job may be gone before its host reports its flows."""

    def __init__(self, objects: Mapping[Key, Object]) -> None:
        self._objects = objects
        self._placed: dict[Key, Workload] = {}
        self._at: dict[Address, Workload] = {}
        self._gone: dict[Address, float] = {}
        for key in objects:
            self._update(key)

    def on_changes(self, changes: ObjectChanges) -> None:
        for key in changes:
            for each in attached_by(key, self._objects) if key.kind == "Attachment" else (key,):
                self._update(each)
        oldest = time.monotonic() - _REMEMBER_SECONDS
        while self._gone and self._gone[address := next(iter(self._gone))] < oldest:
            del self._gone[address], self._at[address]

    def at(self, address: str) -> Workload | None:
        return self._at.get(ip_address(address))

    def _update(self, key: Key) -> None:
        if old := self._placed.pop(key, None):
            for address in old.addresses:
                if self._at.get(address) is old:
                    self._gone[address] = time.monotonic()
        item = self._objects.get(key)
        if isinstance(item, Workload) and not item.host_network and not item.finished:
            self._placed[key] = item = attached(item, self._objects.get)
            for address in item.addresses:
                self._at[address] = item
                if self._gone:
                    self._gone.pop(address, None)


def workload_end(address: str, workload: Workload) -> FlowEnd:
    given = {
        labels.ORCHESTRATOR: workload.orchestrator,
        labels.SERVICE_ACCOUNT: workload.service_account,
    }
    own = {key: value for key, value in workload.labels.items() if key not in given}
    own |= {key: value for key, value in given.items() if value}
    key = workload.key
    return FlowEnd(address, key.path, key.kind, workload.node, own, workload.profiles)
