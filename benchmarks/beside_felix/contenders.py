"""Those who filter a host: Ripstop, Felix in each of its modes, and connection tracking alone."""

import argparse
import itertools
import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.beside_felix import cluster
from benchmarks.beside_felix.cluster import CLOSED_PORT, OPEN_PORT, Cluster, Manifest
from benchmarks.beside_felix.host import ETCD_ADDRESS, Flow, Host, ip, run
from benchmarks.processes import cpu_seconds, require_root
from benchmarks.report import progress
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import Key
from ripstop.protocols.admin import AdminClient
from tests.support.etcd import Etcd
from tests.support.felix import HOSTNAME, Felix

FELIX_MODES = {
    "iptables_legacy": {"NFTablesMode": "Disabled", "IptablesBackend": "legacy"},
    "iptables_nft": {"NFTablesMode": "Disabled", "IptablesBackend": "nft"},
    "nftables": {"NFTablesMode": "Enabled"},
}
# Otherwise its defaults. Both of these spare it work.
_FELIX_SETTINGS = {"LogSeverityScreen": "warning", "EndpointReportingEnabled": "false"}
TIMEOUT = 180
_QUIET_SECONDS = 0.1
_TRACKING = "table ip t { chain c { type filter hook forward priority 0; ct state new accept; }; }"


class Contender(ABC):
    def __init__(self, name: str, host: Host) -> None:
        self.name, self.host = name, host

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def write(self, *documents: Manifest) -> None: ...

    @abstractmethod
    def delete(self, document: Manifest) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Raises if a daemon has ended."""

    @property
    @abstractmethod
    def pid(self) -> int:
        """Of the daemon on the host."""

    def wait(self, condition: Callable[[], bool], pause: float = 0.005) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} did not get there in {TIMEOUT} seconds")
            time.sleep(pause)

    def wait_until_idle(self) -> None:
        busy = 0.0
        while (now := cpu_seconds(self.pid)) > busy + _QUIET_SECONDS / 10:
            busy = now
            time.sleep(_QUIET_SECONDS)

    def wait_until_enforcing(self, workloads: int) -> None:
        """Until each workload takes what it should, and refuses what it should."""
        for number in reversed(range(workloads)):
            flow = Flow(cluster.remote_address(0), cluster.local_address(number), OPEN_PORT)
            self.wait(lambda flow=flow: self._tells_apart(flow, flow._replace(port=CLOSED_PORT)))

    def _tells_apart(self, allowed: Flow, denied: Flow) -> bool:
        return (
            self.host.passes(allowed) and not self.host.passes(denied) and self.host.passes(allowed)
        )


class Ripstop(Contender):
    """With default settings. Its controller runs beside etcd."""

    def __init__(self, host: Host, etcd: Etcd, folder: Path) -> None:
        super().__init__("ripstop", host)
        self._socket = folder / "controller.sock"
        address = f"unix:{self._socket}"

        def daemon(name: str, namespace: NetNamespace, *flags: str) -> Daemon:
            command = [*RIPSTOP, name, f"--data={folder / name}", *flags]
            return Daemon(name, command, namespace, folder / f"{name}.log")

        home = host.enter_context(NetNamespace())
        self.controller = daemon(
            "controller", home, f"--listen={address}", f"--etcd={etcd.urls[0]}"
        )
        self.agent = daemon(
            "agent", host.namespace, f"--controller={address}", f"--name={HOSTNAME}"
        )
        self._admin = host.enter_context(AdminClient([address]))

    def start_controller(self) -> None:
        self._socket.unlink(missing_ok=True)
        self.controller.start()
        self.wait(self._socket.exists)

    def start(self) -> None:
        self.agent.start()

    def stop(self) -> None:
        self.agent.kill()
        self.controller.kill()

    def write(self, *documents: Manifest) -> None:
        self._admin.apply([Document.from_dict(body).to_json() for body in documents])

    def enforce(self, document: Manifest) -> None:
        """Returns when the agent has done all its work for it."""
        revision = self._admin.apply([Document.from_dict(document).to_json()]).revision
        if self._admin.wait(revision, TIMEOUT, [HOSTNAME]):
            raise TimeoutError(f"the agent did not reach revision {revision}")
        self.wait_until_idle()

    def delete(self, document: Manifest) -> None:
        self._admin.apply(
            [], delete=[Key(kind=document["kind"], name=document["metadata"]["name"])]
        )

    def check(self) -> None:
        self.controller.check()
        self.agent.check()

    @property
    def pid(self) -> int:
        return self.agent.process.pid


class RealFelix(Contender):
    """Its writes go straight into etcd, with no API server or calicoctl to pass."""

    def __init__(self, host: Host, etcd: Etcd, folder: Path, mode: str) -> None:
        super().__init__(f"felix_{mode}", host)
        (folder / mode).mkdir()
        settings = _FELIX_SETTINGS | FELIX_MODES[mode]
        self._felix = Felix(etcd, folder / mode, driver=None, **settings)

    def start(self) -> None:
        with self.host.namespace.entered():
            self._felix.start()

    def stop(self) -> None:
        self._felix.stop()

    def write(self, *documents: Manifest) -> None:
        self._felix.write(*documents)

    def delete(self, document: Manifest) -> None:
        self._felix.delete(document)

    def check(self) -> None:
        if self._felix.process.poll() is not None:
            raise RuntimeError(f"{self.name} ended:\n{self._felix.log.read_text()[-3000:]}")

    @property
    def pid(self) -> int:
        return self._felix.process.pid


class Arena(ExitStack):
    """One etcd on disk, which holds the cluster for all. Make it in a sandbox."""

    def __init__(self, shape: Cluster) -> None:
        super().__init__()
        self._shape = shape
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        with NetNamespace() as home:
            ip(home, "link set lo up", f"address replace {ETCD_ADDRESS}/32 dev lo")
        self._etcd = self.enter_context(Etcd(self._folder, host=ETCD_ADDRESS))
        self._felix_has_documents = False

    @contextmanager
    def ripstop(self) -> Iterator[Ripstop]:
        """Its controller is running, and its agent is yet to start."""
        with self._host() as host:
            contender = Ripstop(host, self._etcd, self._folder)
            host.callback(contender.stop)
            contender.start_controller()
            contender.write(*self._shape.documents())
            yield contender

    @contextmanager
    def felix(self, mode: str) -> Iterator[RealFelix]:
        with self._host() as host:
            contender = RealFelix(host, self._etcd, self._folder, mode)
            host.callback(contender.stop)
            if not self._felix_has_documents:
                contender.write(*self._shape.documents())
                self._felix_has_documents = True
            yield contender

    @contextmanager
    def conntrack_alone(self) -> Iterator[Host]:
        """The kernel tracks connections only where a rule asks, so there is one."""
        with self._host() as host:
            run(host.namespace, "nft", _TRACKING)
            for number in range(self._shape.local):
                address, link = cluster.local_address(number), cluster.interface(number)
                neighbour = f"{address} lladdr {cluster.mac(number)} dev {link} nud permanent"
                ip(host.namespace, f"route add {address} dev {link}", f"neighbour add {neighbour}")
            yield host

    def _host(self) -> Host:
        return Host(next(_host_numbers), self._shape.local)


_host_numbers = itertools.count()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--policies", type=int, default=1000)
    parser.add_argument("--remote", type=int, default=10_000, help="endpoints on other hosts")
    parser.add_argument(
        "--felix",
        nargs="*",
        choices=FELIX_MODES,
        default=list(FELIX_MODES),
        help="the modes to run it in; none leaves it out",
    )


def felix_modes(options: argparse.Namespace) -> list[str]:
    require_root()
    if options.felix and not os.environ.get("RIPSTOP_FELIX"):
        progress("RIPSTOP_FELIX names no calico-felix, so the keys that need it are left out")
        return []
    return list(options.felix)
