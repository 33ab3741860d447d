"""The drill's cluster: a namespace for each host, controller and etcd member, and one router."""

import json
import os
import signal
import struct
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from ipaddress import IPv4Address
from pathlib import Path

from ripstop.agent.local.call import AgentError, call
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon, lab_environment
from ripstop.lab.probes import NetnsAddress
from ripstop.lab.topology import HostPlan, Topology, Uplink, WorkloadPlan
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.target import Target
from ripstop.protocols.trust.joining import join
from ripstop.protocols.trust.tokens import JoinToken

ETCD = Path(__file__).resolve().parents[2] / ".cache/etcd/usr/bin/etcd"
LINK_PORT, ETCD_PORT, PEER_PORT = 7643, 2379, 2380
_DISK_SIZE = "8m"
_CLOCK = Path(__file__).with_name("clock.py")


class Machine:
    """It has one address, and one daemon."""

    def __init__(self, topology: Topology, folder: Path, name: str, address: str) -> None:
        self.name, self.address = name, IPv4Address(address)
        self.data = folder / name
        self.data.mkdir()
        self.command: list[str] = []
        self.boots = 0
        self._clock = self.data.with_suffix(".clock")
        self._clock.touch()
        self.set_clock(0)
        self._topology = topology
        self.daemon: Daemon | None = None
        self.plug_in()

    def plug_in(self) -> None:
        """A fresh namespace, as after a reboot."""
        self.boots += 1
        self._topology.add_host(HostPlan(self.name, (Uplink("eth0", (self.address,)),)))
        self.namespace = self._topology.hosts[self.name].namespace
        self.place = NetnsAddress(self.namespace, self.address)

    def start(self) -> None:
        self.daemon = Daemon(self.name, self._launch(self.command), self.namespace, self.log_file)
        self.daemon.start()

    def _launch(self, arguments: list[str]) -> list[str]:
        boot = f"{self.name}/{self.boots}"
        return [sys.executable, "-P", str(_CLOCK), str(self._clock), boot, *arguments]

    def set_clock(self, seconds_ahead: int) -> None:
        with self._clock.open("r+b") as file:
            file.write(struct.pack("q", seconds_ahead))

    def kill(self) -> None:
        if self.daemon:
            self.daemon.kill()

    def pause(self, paused: bool) -> None:
        self.daemon.process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    @property
    def log_file(self) -> Path:
        return self.data.with_suffix(".log")


class Member(Machine):
    def _launch(self, arguments: list[str]) -> list[str]:
        return [str(ETCD), *arguments]

    @property
    def url(self) -> str:
        return f"http://{self.address}:{ETCD_PORT}"

    def ask(self, path: str, request: dict[str, str]) -> dict | None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/v3/{path}", json.dumps(request).encode(), 2) as reply:
                return json.load(reply)
        except OSError:
            return None

    def is_serving(self) -> bool:
        return self.ask("kv/range", {"key": "AA=="}) is not None

    def is_leader(self) -> bool:
        status = self.ask("maintenance/status", {})
        return bool(status and status.get("leader") == status["header"]["member_id"])


class Host(Machine):
    """Its disk is small, and it has one resident workload that is there from the boot on."""

    def __init__(self, topology: Topology, folder: Path, number: int) -> None:
        self.resident_address = IPv4Address("10.147.0.1") + number
        super().__init__(topology, folder, f"host-{number}", f"192.0.2.{100 + number}")
        mount = ["mount", "-t", "tmpfs", "-o", f"size={_DISK_SIZE},mode=700", "tmpfs", self.data]
        subprocess.run(mount, check=True)
        self.socket = self.data.with_suffix(".sock")

    def plug_in(self) -> None:
        super().plug_in()
        addresses = (self.resident_address,)
        plan = WorkloadPlan(self.name, self.name, "caliresident", "02:00:00:00:00:03", addresses)
        self._topology.add_workload(plan)
        self.resident = self._topology.locate(self.resident_address)

    def restore_rules(self) -> None:
        """As its unit does at boot. The probes judge the outcome."""
        command = self._launch(["restore-rules", f"--data={self.data}"])
        with self.log_file.open("ab") as log, self.namespace.entered():
            subprocess.run(command, env=lab_environment(), stdout=log, stderr=log)

    def is_protected(self) -> bool:
        """As its agent says. Only the agent sets up the overlay, so until then there is none."""
        try:
            return json.loads(call(str(self.socket), "health", b""))["protected"]
        except AgentError:
            return False

    def saved_files(self) -> list[list[Path]]:
        """Those of each copy of its state, but for the marks, which have no content to damage."""
        copies = StateFolder(self.data, self.data).copies
        return [[f for f in copy.files() if f.exists() and f.stat().st_size] for copy in copies]


class Cluster(ExitStack):
    """The calling thread, and those that it starts, are on the operator's machine."""

    def __init__(self, folder: Path, hosts: int) -> None:
        super().__init__()
        self.folder = folder
        self.topology = topology = self.enter_context(Topology())
        self.router: NetNamespace = topology.outside.namespace
        self.operator = Machine(topology, folder, "operator", "192.0.2.1")
        self.enter_context(self.operator.namespace.entered())
        three = range(3)
        self.members = [Member(topology, folder, f"etcd-{n}", f"192.0.2.1{n}") for n in three]
        self.controllers = [
            Machine(topology, folder, f"controller-{n}", f"192.0.2.2{n}") for n in three
        ]
        self.hosts = [Host(topology, folder, number) for number in range(hosts)]
        self.machines = [*self.members, *self.controllers, *self.hosts]
        self.addresses = [f"{each.address}:{LINK_PORT}" for each in self.controllers]
        self.etcd = ",".join(member.url for member in self.members)
        self._credentials = folder / "admin.pem"
        for machine in self.machines:
            self.callback(machine.kill)

    def start_control_plane(self) -> None:
        peers = {each.name: f"http://{each.address}:{PEER_PORT}" for each in self.members}
        for member in self.members:
            member.command = [
                f"--name={member.name}",
                f"--data-dir={member.data}",
                f"--listen-client-urls={member.url}",
                f"--advertise-client-urls={member.url}",
                f"--listen-peer-urls={peers[member.name]}",
                f"--initial-advertise-peer-urls={peers[member.name]}",
                "--initial-cluster=" + ",".join(map("=".join, peers.items())),
                "--pre-vote",
            ]
            member.start()
        for number, controller in enumerate(self.controllers):
            controller.command = [
                "controller",
                f"--config={os.devnull}",
                f"--data={controller.data}",
                f"--listen={self.addresses[number]}",
                f"--advertise={','.join(self.addresses)}",
                f"--etcd={_rotated([member.url for member in self.members], number)}",
                "--etcd-history=20s",
            ]
            controller.start()

    def is_listening(self) -> bool:
        return all((each.data / "controller.sock").exists() for each in self.controllers)

    def join_hosts(self) -> None:
        local = f"--controller=unix:{self.controllers[0].data}/controller.sock"
        ripstop("credentials", "issue", "drill", "--role=admin", "-o", self._credentials, local)
        token = JoinToken.parse(json.loads(ripstop("invite", "--json", local))["token"])
        for number, host in enumerate(self.hosts):
            join(self.addresses, token, host.name, host.data / "node.pem", {}, ())
            host.command = [
                "agent",
                f"--config={os.devnull}",
                f"--data={host.data}",
                f"--socket={host.socket}",
                f"--controller={_rotated(self.addresses, number)}",
            ]

    def target(self, *numbers: int) -> Target:
        return Target.secured([self.addresses[number] for number in numbers], self._credentials)

    def admin(self, *numbers: int) -> AdminClient:
        return AdminClient(self.target(*numbers))

    def check(self) -> None:
        """Raises if a daemon has ended by itself."""
        for machine in self.machines:
            if machine.daemon:
                machine.daemon.check()


def ripstop(*arguments: object) -> str:
    environment = lab_environment() | {"RIPSTOP_CONFIG": os.devnull}
    command = [*RIPSTOP, *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


def _rotated(items: list[str], by: int) -> str:
    by %= len(items)
    return ",".join(items[by:] + items[:by])
