"""`ripstop up` with default settings, on a host called h, and a neighbour with many addresses."""

import json
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from ripstop import rpc
from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.manifests import loads
from ripstop.protocols.admin import AdminClient
from tests.support.controller import eventually
from tests.support.host import Host
from tests.support.secure import run_command


class Up(ExitStack):
    """Make it in a network namespace of the test's own. `outside` also has the `sources`."""

    def __init__(self, sources):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.file = self.folder / "policy.yaml"
        self.host = self.enter_context(Host())
        self.itself, self.outside = self.host.itself, self.host.outside
        for address in sources:
            self.outside.run(f"ip address add {address} dev lo")
        for version in (4, 6):
            self.itself.run(f"ip -{version} route add default via {self.outside.address(version)}")
        self._socket = f"unix:{self.folder}/data/controller.sock"
        self.admin = self.enter_context(AdminClient([self._socket]))

    def write(self, *documents):
        self.file.write_text("---\n".join(documents))

    def start(self, *options):
        self._start("up", "--label=host=y", f"--listen={self._socket}", *options)

    def start_agent(self, controller):
        """Instead of `up`, an agent of the controller at that address."""
        self._socket = controller
        self.admin = self.enter_context(AdminClient([controller]))
        self._start("agent", f"--controller={controller}")

    def _start(self, *arguments):
        command = [*RIPSTOP, *arguments, "--name=h", f"--data={self.folder}/data"]
        self.daemon = Daemon(arguments[0], command, self.itself.namespace, self.folder / "log")
        self.daemon.start()
        self.callback(lambda: print(self.daemon.log_tail()))
        self.callback(self.daemon.kill)
        self.until(lambda: Path(self._socket.removeprefix("unix:")).exists())
        self.until(self._has_reported)

    def _has_reported(self):
        with suppress(rpc.RpcError):
            return any(node.live and node.facts.interfaces for node in self.admin.status().nodes)

    def until(self, condition):
        return eventually(lambda: self.daemon.check() or condition())

    def apply(self, *documents, **how):
        texts = [document.to_json() for document in loads("---\n".join(documents)).documents]
        response = self.admin.apply(texts, **how)
        assert not self.admin.wait(response.revision, 60)
        return response

    def run(self, line, **options):
        return run_command(line, RIPSTOP_CONTROLLER=self._socket, **options)

    def ask(self, line, **options):
        return json.loads(self.run(f"{line} --json", **options))

    def facts(self):
        return self.admin.status(sockets=True).nodes[0].facts

    def connects(self, source, port, seconds):
        version = 6 if ":" in source else 4
        with self.outside.namespace.entered():
            client = socket.socket(socket.AF_INET6 if version == 6 else socket.AF_INET)
        with client:
            client.settimeout(seconds)
            client.bind((source, 0))
            return client.connect_ex((self.itself.address(version), port)) == 0
