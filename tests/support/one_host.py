"""A controller and one agent as real processes, on two machines joined by TLS."""

import itertools
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.faults.machines import Machine
from benchmarks.faults.router import nft
from ripstop import rpc
from ripstop.lab.prober import Prober
from ripstop.lab.probes import Probe
from ripstop.lab.topology import Topology
from ripstop.policy.network import UDP
from ripstop.protocols.admin import AdminClient
from tests.support.controller import eventually
from tests.support.documents import manifest, texts
from tests.support.secure import run_command

PORTS = (1001, 1002, 1003)
# As behind a service address. The link's failsafe knows only the port that the agent dials.
_TRANSLATION = """
add table ip service
add chain ip service out { type nat hook output priority -100; }
add rule ip service out tcp dport 7643 dnat to :7000
"""
_source_ports = itertools.cycle(range(10_000, 60_000))


def opening(*ports):
    rule = {"action": "Allow", "protocol": "UDP", "destination": {"ports": list(ports)}}
    spec = {"selector": "all()", "ingress": [rule], "egress": [{"action": "Allow"}]}
    return texts(manifest("GlobalNetworkPolicy", "ports", spec))


class OneHost(ExitStack):
    """The test runs on the controller's machine. At first the host opens only port 1001."""

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.close()
            raise
        return self

    def _build(self):
        folder = self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        topology = self.topology = self.enter_context(Topology())
        self.client = self.controller = Machine(topology, folder, "controller", "192.0.2.1")
        self.host = Machine(topology, folder, "host", "192.0.2.2")
        self.enter_context(self.controller.namespace.entered())
        self.local = f"unix:{self.controller.data}/controller.sock"
        self.admin = self.enter_context(AdminClient([self.local]))
        for machine in (self.controller, self.host):
            self.callback(self._end, machine)
        self.start_controller()
        self.run(f"credentials issue host --role node -o {self.host.data}/node.pem")
        spec = {"node": "host", "interfaceName": "eth0", "expectedIPs": ["192.0.2.2"]}
        self.admin.apply(texts(manifest("HostEndpoint", "host", spec)) + opening(1001))
        self.host.command = self._command("agent", self.host, "--controller=192.0.2.1:7643")
        self.boot()
        self.until_open(1001)

    def _command(self, name, machine, *options):
        return [name, f"--config={os.devnull}", f"--data={machine.data}", *options]

    def _end(self, machine):
        machine.kill()
        if machine.daemon:
            print(f"{machine.name}:\n{machine.daemon.log_tail()}")

    def boot(self):
        nft(self.host.namespace, _TRANSLATION)
        self._prober = self.enter_context(Prober({"host": self.host.namespace}))
        self.host.start()

    def _answers(self):
        self.controller.daemon.check()
        try:
            return self.admin.status()
        except rpc.RpcError:
            return None

    def run(self, line, **options):
        return run_command(line, RIPSTOP_CONTROLLER=self.local, **options)

    def start_controller(self, *options):
        listen = "--listen=192.0.2.1:7000"
        self.controller.command = self._command("controller", self.controller, listen, *options)
        self.controller.start()
        eventually(self._answers)

    def reboot(self):
        self.host.kill()
        self.host.plug_in()
        self.boot()

    def open_ports(self):
        # To repeat a probe, the prober would flush the translation of the agent's connections.
        ends, source_port = (self.client.place, self.host.place), next(_source_ports)
        probes = [Probe(*ends, UDP, port, source_port) for port in PORTS]
        seen = self._prober.probe(probes)
        return tuple(port for port, one in zip(PORTS, seen, strict=True) if one.allowed)

    def until_open(self, *ports):
        eventually(lambda: self.host.daemon.check() or self.open_ports() == ports)
