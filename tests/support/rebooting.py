"""A host that can be rebooted: a fresh network namespace, with the same files."""

import json
import os
import shlex
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from ripstop.kernel import libc
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, lab_environment
from ripstop.manifests import to_yaml
from tests.support.documents import manifest
from tests.support.host import Host, dropped, passes, run
from tests.support.secure import run_command

FAILSAFE = 9


def allowing(*ports, selector="has(ripstop/host)", name="ports", **more):
    rule = {"action": "Allow", "protocol": "UDP", "destination": {"ports": list(ports)}} | more
    spec = {"selector": selector, "types": ["Ingress"], "ingress": [rule]}
    return to_yaml([manifest("GlobalNetworkPolicy", name, spec)])


class Rebooting(ExitStack):
    """Its daemons run as under the units, but with their `--data` elsewhere."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.data, self.of_unit = self.folder / "data", self.folder / "ripstop"
        self.policies, self.settings = self.folder / "host.yaml", self.folder / "ripstop.toml"
        self.of_unit.mkdir()
        self.policies.write_text(allowing(80))
        both = f'data = "data"\nname = "box"\nfailsafe-inbound = ["udp:{FAILSAFE}"]\n'
        self.settings.write_text(f'[agent]\n{both}[up]\n{both}file = "host.yaml"\n')
        self.log = self.folder / "log"
        self.callback(lambda: self.log.exists() and print(self.log.read_text()))
        self._life = self.enter_context(ExitStack())
        self.reboot()

    def reboot(self):
        """As by a power cut. The calling thread moves to the new namespace."""
        self._life.close()
        self._life.enter_context(self._life.enter_context(NetNamespace.create()).entered())
        run("ip link set lo up")
        host = self._life.enter_context(Host())
        self.itself, self.outside = host.itself, host.outside

    def spawn(self, line, environment=(), **options):
        usual = {"RIPSTOP_CONFIG": str(self.settings), "STATE_DIRECTORY": str(self.of_unit)}
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [*RIPSTOP, *shlex.split(line)],
                env=lab_environment() | usual | dict(environment),
                text=True,
                **{"stdout": log, "stderr": log} | options,
            )
        self._life.enter_context(process)
        self._life.callback(process.kill)
        return process

    def start(self, line, **environment):
        """Returns when `systemctl start` would."""
        path = self.folder / "notify"
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind(str(path))
            systemd.settimeout(0.1)
            process = self.spawn(line, {"NOTIFY_SOCKET": str(path), **environment})
            for _ in range(900):
                assert process.poll() is None
                with suppress(TimeoutError):
                    assert systemd.recv(100) == b"READY=1"
                    return process
        raise TimeoutError(line)

    def run(self, line, status=0, **environment):
        process = self.spawn(line, environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=120)[0]
        assert (process.returncode, "Traceback" in output) == (status, False), output
        return output

    def start_controller(self, name, *options):
        """On the outside. Returns the process and its socket."""
        data = self.folder / name
        with self.outside.namespace.entered():
            line = f"controller --data {data} {' '.join(options)}"
            return self.start(line, RIPSTOP_CONFIG=os.devnull), f"unix:{data}/controller.sock"

    def admin(self, line, controller=None, **options):
        address = controller or f"unix:{self.data}/controller.sock"
        return run_command(line, RIPSTOP_CONTROLLER=address, **options)

    def status(self, controller=None):
        hosts = json.loads(self.admin("status --json", controller))["hosts"]
        return hosts[0] if hosts else {"note": "", "state": "", "protected": None}

    def expect(self, *open_ports):
        for port in (FAILSAFE, 80, 81, 82):
            is_as_expected = passes if port in (FAILSAFE, *open_ports) else dropped
            for version in (4, 6):
                assert is_as_expected(self.outside, self.itself, port, version=version), port


def with_own_mounts(test):
    """Gives the test a `Rebooting`, in a thread whose mounts nobody else sees."""

    def in_thread():
        libc.system_call("unshare", libc.CLONE_NEWNS)
        run("mount --make-rprivate /")
        with Rebooting() as box:
            test(box)

    def wrapped(netns):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(in_thread).result()

    return wrapped


def stop(process):
    process.terminate()
    assert process.wait(60) == 0
