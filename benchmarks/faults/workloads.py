"""Workloads that come and go through the agents' own sockets."""

import itertools
import random
import threading
import time
from dataclasses import dataclass
from ipaddress import IPv4Address

from benchmarks.faults.ledger import Ledger
from benchmarks.faults.machines import Host
from benchmarks.faults.policy import TEAMS
from ripstop.agent.local.call import AgentError
from ripstop.agent.local.client import AgentClient
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.probes import NetnsAddress

_CHURN_EVERY = 1.0


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    host: Host
    place: NetnsAddress
    team: str
    attached: float
    """A host that enforces a write begun after this moment knows of the workload."""


class Workloads:
    """`lock` is held by whoever sends through a namespace, or takes one away."""

    def __init__(self, hosts: list[Host], ledger: Ledger) -> None:
        self._hosts = hosts
        self._ledger = ledger
        self._numbers = itertools.count()
        self._ever_used: set[IPv4Address] = set()
        self.lock = threading.Lock()
        self.visitors: list[Workload] = []

    def churn(self, seed: int) -> None:
        chance = random.Random(seed)
        while not self._ledger.ending.wait(_CHURN_EVERY):
            with self.lock:
                is_crowded = len(self.visitors) >= len(self._hosts)
                leaver = chance.choice(self.visitors) if is_crowded else None
                if leaver:
                    self.visitors.remove(leaver)
            if leaver:
                self._detach(leaver)
            self._attach(chance.choice(self._hosts), chance.choice(TEAMS))

    def lose(self, host: Host) -> None:
        """As a power cut does. The caller holds the lock."""
        for workload in [each for each in self.visitors if each.host is host]:
            self.visitors.remove(workload)
            workload.place.namespace.close()

    def _attach(self, host: Host, team: str) -> None:
        name, boot, namespace = f"visitor-{next(self._numbers)}", host.boots, NetNamespace.create()
        spec = {"id": name, "runtime": "drill", "namespace": "default", "name": name}
        began = time.monotonic()
        try:
            labels = {"drill": "visitor", "team": team}
            lease = AgentClient(host.socket).attach(namespace.fd, spec | {"labels": labels})
        except AgentError as error:
            if self._ledger.was_servable(host.name, began):
                self._ledger.violation("failed_attaches", f"{name} on {host.name}: {error}")
            else:
                self._ledger.counts["attaches_lost_to_faults"] += 1
                self._ledger.say(f"  cannot attach on {host.name}: {error}")
            namespace.close()
            return
        address = IPv4Address(lease.addresses[0])
        with self.lock:
            if boot != host.boots:
                namespace.close()
                return
            for other in self.visitors:
                if other.place.address == address:
                    text = f"{name} on {host.name} got the {address} of {other.name}"
                    self._ledger.violation("duplicate_addresses", text)
            self._ledger.counts["attaches"] += 1
            self._ledger.counts["reused_addresses"] += address in self._ever_used
            self._ever_used.add(address)
            place = NetnsAddress(namespace, address)
            self.visitors.append(Workload(name, host, place, team, time.monotonic()))

    def _detach(self, workload: Workload) -> None:
        try:
            AgentClient(workload.host.socket).detach(workload.name)
        except AgentError:
            pass  # ending the namespace frees the address too, once the agent is back
        finally:
            workload.place.namespace.close()
