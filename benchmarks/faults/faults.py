"""The faults. Those of the control plane come one at a time, and those of hosts overlap them."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from functools import partial

from benchmarks.faults import policy
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.machines import Cluster, Host, Machine
from benchmarks.faults.probes import Probes
from benchmarks.faults.router import blackholed, nft, severed
from benchmarks.faults.strikes import clock_stepped, damage, disk_full, killed, paused
from benchmarks.faults.workloads import Workloads
from ripstop import rpc

Strike = Callable[[Machine], AbstractContextManager[None]]
Fault = Callable[[], Awaitable[None]]

TIMEOUT = 90.0
_LOSS_PERCENT = 20
# Now and then a fault outlasts the time after which a silent host counts as dead.
_HOLD_SECONDS = (0.2, 1, 1, 2, 2, 3, 4, 12)
_CLOCK_STEPS = (-86400, -3600, -30, 30, 3600, 86400)


class Faults:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, workloads: Workloads, probes: Probes, seed: int
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._workloads = workloads
        self._probes = probes
        self._seed = seed
        self._chance = random.Random(seed)
        self.sabotage: Sequence[str] = ()
        self.longest_hold = math.inf

    async def run(self, count: int, only: str) -> None:
        """Goes on until there have been that many, and every kind at least once."""
        cluster = self._cluster
        strikes: dict[str, Strike] = {
            "kill": killed,
            "pause": paused,
            "partition": lambda machine: severed(cluster.router, [machine]),
            "loss": lambda machine: severed(cluster.router, [machine], percent=_LOSS_PERCENT),
        }
        control: dict[str, Fault] = {}
        of_hosts: dict[str, Fault] = {
            "full disk": self._fill_disk,
            "reboot": self._reboot_a_host,
            "damage one copy": partial(self._damage_files, 1),
            "damage both copies": partial(self._damage_files, 2),
            "flush": self._flush,
            "step a host's clock": partial(self._strike_host, "step the clock of", self._stepped),
        }
        for name, strike in strikes.items():
            control[f"{name} controller"] = partial(self._strike_controller, name, strike)
            control[f"{name} etcd"] = partial(self._strike_etcd, name, strike)
            of_hosts[f"{name} agent"] = partial(self._strike_host, name, strike)
        control |= {
            "controller loses etcd": partial(
                self._strike_controller,
                "etcd lost to",
                lambda machine: severed(cluster.router, [machine], cluster.members),
            ),
            "step a controller's clock": self._step_controller_clock,
            "all agents reconnect": self._kill_all_controllers,
            "reboot without controllers": self._reboot_without_controllers,
            "etcd loses its quorum": self._break_quorum,
        }
        async with asyncio.TaskGroup() as lanes:
            for lane, kinds in enumerate([control, *[of_hosts] * (1 + len(cluster.hosts) // 4)]):
                if chosen := {name: fault for name, fault in kinds.items() if only in name}:
                    lanes.create_task(self._lane(chosen, count, self._seed + lane))

    async def _lane(self, kinds: dict[str, Fault], count: int, seed: int) -> None:
        order, counts = random.Random(seed), self._ledger.counts
        is_first_round = True
        while True:
            for name in order.sample(list(kinds), len(kinds)):
                if counts["faults"] >= count and not is_first_round:
                    return
                counts["faults"] += 1
                await kinds[name]()
            is_first_round = False

    async def until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not await asyncio.to_thread(condition):
            self._cluster.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting for {what}")
            await asyncio.sleep(0.05)

    async def settled(self) -> float:
        """Seconds until a new write is enforced by every host that has no fault of its own."""
        ledger, since = self._ledger, time.monotonic()
        ledger.write_now.set()

        def is_enforced() -> bool:
            hosts = [h for h in self._cluster.hosts if ledger.disturbed_until[h.name] < since]
            is_written = ledger.revision_after(since) is not None
            return is_written and all(ledger.enforces_since(host.name, since) for host in hosts)

        await self.until("a write to reach the hosts", is_enforced)
        return time.monotonic() - since

    async def _strike_controller(self, name: str, strike: Strike) -> None:
        """The next one, where the agents of the last have gone. The writer is sent there too."""
        number = self._ledger.first_controller = (self._ledger.first_controller + 1) % 3
        await self._fail_over(name, strike, self._cluster.controllers[number])

    async def _strike_etcd(self, name: str, strike: Strike) -> None:
        members = self._cluster.members
        leaders = await asyncio.to_thread(lambda: [each for each in members if each.is_leader()])
        await self._fail_over(name, strike, self._chance.choice(members + 3 * leaders))

    async def _fail_over(self, name: str, strike: Strike, machine: Machine) -> None:
        self._ledger.say(f"{name} {machine.name}")
        with strike(machine):
            seconds = await self.settled()
            self._ledger.failovers[f"{name} {machine.name[:-2]}"].append(seconds)
            self._ledger.say(f"  failed over from {machine.name} in {seconds:.1f} s")
            await asyncio.sleep(self._hold() - seconds)
        await self._control_plane_whole()

    def _stepped(self, machine: Machine) -> AbstractContextManager[None]:
        return clock_stepped(machine, self._chance.choice(_CLOCK_STEPS))

    async def _step_controller_clock(self) -> None:
        controller = self._cluster.controllers[self._ledger.first_controller]
        self._ledger.say(f"step the clock of {controller.name}")
        with self._stepped(controller):
            await asyncio.sleep(self._hold() - await self.settled())

    async def _kill_all_controllers(self) -> None:
        self._ledger.say("kill all controllers")
        async with self._outage():
            with killed(*self._cluster.controllers):
                await asyncio.sleep(self._hold())

    async def _break_quorum(self) -> None:
        self._ledger.say("kill two etcd members")
        async with self._outage():
            with killed(*self._chance.sample(self._cluster.members, 2)):
                await asyncio.sleep(self._hold())

    async def _reboot_without_controllers(self) -> None:
        async with self._outage(), self._a_host("reboot, with no controller in reach,") as host:
            with severed(self._cluster.router, self._cluster.controllers, self._cluster.hosts):
                await self._reboot(host)
                await asyncio.sleep(1)

    @asynccontextmanager
    async def _outage(self) -> AsyncIterator[None]:
        self._ledger.outage_until = math.inf
        yield
        await self._control_plane_whole()
        self._ledger.outage_until = time.monotonic()

    async def _control_plane_whole(self) -> None:
        cluster = self._cluster
        for member in cluster.members:
            await self.until(member.name, member.is_serving)
        for number, controller in enumerate(cluster.controllers):
            await self.until(controller.name, partial(self._answers, number))
        await self.settled()

    def _answers(self, controller: int) -> bool:
        with contextlib.suppress(rpc.RpcError), self._cluster.admin(controller) as admin:
            return bool(admin.status().revision)
        return False

    @asynccontextmanager
    async def _a_host(self, name: str) -> AsyncIterator[Host]:
        """One that has no fault yet. It is given back once it has caught up."""
        ends = self._ledger.disturbed_until
        host = self._chance.choice([h for h in self._cluster.hosts if ends[h.name] < math.inf])
        ends[host.name] = math.inf
        self._ledger.say(f"{name} {host.name}")
        yield host
        caught_up = partial(self._ledger.enforces_since, host.name, time.monotonic())
        await self.until(f"{host.name} to catch up", caught_up)
        ends[host.name] = time.monotonic()

    async def _strike_host(self, name: str, strike: Strike) -> None:
        async with self._a_host(name) as host:
            with strike(host):
                if "flush-rules" in self.sabotage and strike is killed:
                    with self._workloads.lock:
                        self._flush_ruleset(host)
                    await self.until("a leak", lambda: self._ledger.counts["wrong_verdicts"])
                if "blackhole" in self.sabotage:
                    with blackholed(self._cluster.router, host):
                        await self.until("a lost probe", lambda: self._ledger.counts["lost_probes"])
                await asyncio.sleep(self._hold())

    async def _flush(self) -> None:
        """The agent is paused, so the probes surely come before its repair."""
        async with self._a_host("flush the ruleset of") as host:
            with paused(host), self._workloads.lock:
                self._probes.up.discard(host)
                self._flush_ruleset(host)
                self._probes.check_closed(host)
            await self._recover(host)

    def _flush_ruleset(self, host: Host) -> None:
        nft(host.namespace, "flush ruleset")
        self._probes.tracers[host].install()

    async def _damage_files(self, copies: int) -> None:
        def strike() -> None:
            for files in self._chance.sample(host.saved_files(), copies):
                for file in self._chance.sample(files, self._chance.randint(1, len(files))):
                    self._ledger.say(f"  {host.name}'s {file.name} is {damage(file, self._chance)}")

        async with self._a_host("damage the files of, and reboot,") as host:
            await self._reboot(host, strike)

    async def _fill_disk(self) -> None:
        async with self._a_host("fill the disk of") as host:
            failures = host.log_file.read_text().count("cannot save")
            with disk_full(host):
                await self._apply(policy.ballast(host, 2000 + 500 * failures))
                await asyncio.sleep(1 + self._hold())
                if self._chance.random() < 0.5:
                    self._ledger.say(f"  and reboot {host.name}")
                    await self._reboot(host)
            has_failed = host.log_file.read_text().count("cannot save") > failures
            self._ledger.counts["failed_saves"] += has_failed
            await self._apply(policy.ballast(host, 1))

    async def _apply(self, documents: Sequence[str]) -> None:
        def applied() -> bool:
            with contextlib.suppress(rpc.RpcError), self._cluster.admin(0, 1, 2) as admin:
                return bool(admin.apply(documents))
            return False

        await self.until("a controller to take a write", applied)

    async def _reboot_a_host(self) -> None:
        async with self._a_host("reboot") as host:
            await self._reboot(host)

    async def _reboot(self, host: Host, while_off: Callable[[], None] = lambda: None) -> None:
        """The host must be closed before its agent starts, since the network comes up between."""
        with killed(host):
            with self._workloads.lock:
                self._probes.up.discard(host)
                self._workloads.lose(host)
                host.plug_in()
                self._probes.watch(host)
            while_off()
            await asyncio.to_thread(host.restore_rules)
            with self._workloads.lock:
                self._probes.check_closed(host)
        await self._recover(host)

    async def _recover(self, host: Host) -> None:
        self._probes.recovering.add(host)
        await self.until(f"{host.name}'s agent", host.is_protected)
        await self.until(f"{host.name} to enforce", partial(self._probes.is_enforcing, host))
        with self._workloads.lock:
            self._probes.recovering.discard(host)
            self._probes.up.add(host)

    def _hold(self) -> float:
        return min(self._chance.choice(_HOLD_SECONDS), self.longest_hold)
