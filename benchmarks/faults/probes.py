"""The continuous probes. Each is a new flow, whose verdict all admissible revisions agree on."""

import itertools
import random
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.faults import policy
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.machines import Cluster, Host
from benchmarks.faults.workloads import Workload, Workloads
from ripstop.lab.drop_tracer import DropTracer
from ripstop.lab.probe_batch import ProbeBatch
from ripstop.lab.probes import NetnsAddress, Outcome, Probe
from ripstop.policy.network import UDP

_BATCH_EVERY = 0.25
_TIMEOUT = 0.5
_SOURCE_PORTS = range(50_000, 65_000)
# The drill sends no more generations than this while one batch is in flight.
_MARGIN = 20


class Question(NamedTuple):
    source: NetnsAddress
    destination: NetnsAddress
    port: int
    allowed: bool
    about: str


class Probes(ExitStack):
    def __init__(self, cluster: Cluster, ledger: Ledger, workloads: Workloads, seed: int) -> None:
        super().__init__()
        self._cluster = cluster
        self._ledger = ledger
        self._workloads = workloads
        self._chance = random.Random(seed)
        self._source_ports = itertools.cycle(_SOURCE_PORTS)
        self.tracers: dict[Host, DropTracer] = {}
        self.up: set[Host] = set()
        self.recovering: set[Host] = set()
        """The hosts that may drop what is allowed, and must still pass nothing that is denied."""
        for host in cluster.hosts:
            self.watch(host)
        self.callback(lambda: [tracer.close() for tracer in self.tracers.values()])

    def watch(self, host: Host) -> None:
        if host in self.tracers:
            self.tracers[host].close()
        self.tracers[host] = DropTracer(host.name, host.namespace)

    def run(self) -> None:
        while not self._ledger.ending.wait(_BATCH_EVERY):
            with self._workloads.lock:
                questions = list(self._questions())
                outcomes = self._ask(questions)
            for question, outcome in zip(questions, outcomes, strict=True):
                self._judge(question, outcome)

    def check_closed(self, host: Host) -> None:
        """The caller holds the workloads' lock."""
        questions = list(self._denied_at(host))
        for question, outcome in zip(questions, self._ask(questions, patience=0), strict=True):
            self._judge(question, outcome)

    def is_enforcing(self, host: Host) -> bool:
        """Whether the host has rules at all, and a route to its resident."""
        operator = self._cluster.operator.place
        questions = [
            Question(operator, host.place, policy.ALWAYS_CLOSED, False, ""),
            Question(operator, host.resident, policy.ALWAYS_OPEN, True, ""),
        ]
        with self._workloads.lock:
            return self._ask(questions, patience=0) == [Outcome.DENIED, Outcome.ALLOWED]

    def _denied_at(self, host: Host) -> Iterator[Question]:
        applied = self._ledger.applied_generation(host.name)
        about = f"{host.name} is recovering, and had applied generation {applied}"
        for target in (host.place, host.resident):
            for port in (policy.ALWAYS_CLOSED, policy.INGRESS.closing + applied):
                yield Question(self._cluster.operator.place, target, port, False, about)

    def _questions(self) -> Iterator[Question]:
        ledger, choose = self._ledger, self._chance.choice
        hosts = [host for host in self._cluster.hosts if host in self.up]
        residents = [Workload("resident", host, host.resident, "blue", 0) for host in hosts]
        everyone = residents + [each for each in self._workloads.visitors if each.host in self.up]
        submitted = len(ledger.generations) + _MARGIN

        def at(host: Host, ports: policy.Ports) -> tuple[int, bool, str]:
            applied = ledger.applied_generation(host.name)
            port, allowed = choose(ports.verdicts(applied, submitted))
            return port, allowed, f"{host.name} has applied generation {applied}"

        operator = self._cluster.operator.place
        for host in hosts:
            target = choose([host.place, host.resident])
            yield Question(operator, target, *at(host, policy.INGRESS))
        for host in list(self.recovering):
            yield from self._denied_at(host)
        for _ in hosts if len(everyone) > 1 else ():
            source, destination = self._chance.sample(everyone, 2)
            knows = ledger.enforces_since
            if not knows(source.host.name, destination.attached):
                continue
            if not knows(destination.host.name, source.attached):
                continue
            by_label = policy.OPEN_TO_BLUE, source.team == "blue", f"{source.name} is {source.team}"
            by_port = at(source.host, policy.EGRESS), at(destination.host, policy.INGRESS)
            yield Question(source.place, destination.place, *choose([by_label, *by_port]))

    def _ask(self, questions: list[Question], patience: float = _TIMEOUT) -> list[Outcome]:
        probes = [
            Probe(each.source, each.destination, UDP, each.port, next(self._source_ports))
            for each in questions
        ]
        with ProbeBatch(list(self.tracers.values())) as batch:
            return [seen.outcome for seen in batch.fire(probes, patience)]

    def _judge(self, question: Question, outcome: Outcome) -> None:
        source, destination, port, allowed, about = question
        self._ledger.counts["probes"] += 1
        text = f"{source.address} to {destination.address}:{port} was {outcome}; {about}"
        if outcome == Outcome.LOST and allowed:
            self._ledger.violation("lost_probes", text)
        elif (outcome == Outcome.ALLOWED) != allowed:
            self._ledger.violation("wrong_verdicts", text)
