"""One QEMU process, its monitor, and the line to the daemon in its guest."""

import base64
import functools
import itertools
import json
import socket
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from tests.support.guests import images

MEMORY = "2560M"
BOOT_SECONDS = 400
# Without address randomisation, QEMU reuses its translation of a program that ran before.
KERNEL_OPTIONS = (
    "console=ttyS0 quiet net.ifnames=0 mitigations=off nokaslr norandmaps init_on_alloc=0 audit=0 "
    "cryptomgr.notests tsc=reliable no_timer_check nosoftlockup 8250.nr_uarts=1 "
    "systemd.default_timeout_start_sec=300"
)


def mac(number, interface):
    return f"52:54:00:00:{interface:02x}:{number:02x}"


def _overlay(path, backing):
    """Sizes are the same for every guest, since a snapshot remembers them."""
    kind = "qcow2" if backing and backing.suffix == ".qcow2" else "raw"
    origin = ["-b", backing, "-F", kind, path] if backing else [path, "2G"]
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", *origin], check=True)
    return f"file={path},if=virtio,format=qcow2,cache=unsafe"


class Qemu:
    """Restores `snapshot`; without one, boots and keeps its memory in `folder`, to be saved."""

    def __init__(self, debian, folder, *, snapshot=None, release=None, number=0, taps=()):
        system = images.system(debian)
        self.folder = folder
        self.console = folder / "console.log"
        monitor, their_monitor = socket.socketpair()
        self._line, their_line = socket.socketpair()
        memory = f"{snapshot}/memory,share=off" if snapshot else f"{folder}/memory,share=on"
        disk = snapshot / "disk.qcow2" if snapshot else system / "disk.img"
        command = [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg"),
            *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt", "-m", MEMORY),
            *("-object", f"memory-backend-file,id=ram,size={MEMORY},mem-path={memory}"),
            *("-machine", "pc,memory-backend=ram", "-serial", f"file:{self.console}"),
            *("-kernel", system / "kernel", "-initrd", system / "initrd"),
            *("-append", KERNEL_OPTIONS, "-device", "virtio-rng-pci"),
            *("-drive", _overlay(folder / "disk.qcow2", disk)),
            *("-drive", _overlay(folder / "release.qcow2", release)),
            *("-chardev", f"socket,id=monitor,fd={their_monitor.fileno()}"),
            *("-mon", "monitor,mode=control", "-device", "virtio-serial-pci,max_ports=2"),
            *("-chardev", f"socket,id=line,fd={their_line.fileno()}"),
            *("-device", "virtserialport,chardev=line"),
            *(("-incoming", "defer") if snapshot else ()),
        ]
        for index in range(2):
            backend = f"tap,ifname={taps[index]},script=no,downscript=no" if taps else "hubport"
            command += ["-netdev", f"{backend},id=n{index}" + ("" if taps else f",hubid={index}")]
            command += [
                "-device",
                f"virtio-net-pci,netdev=n{index},romfile=,mac={mac(number, index)}",
            ]
        self._ids = itertools.count()
        self._replies = {}
        self._sending = threading.Lock()
        self.expect_boot()
        with their_monitor, their_line:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.DEVNULL,
                pass_fds=(their_monitor.fileno(), their_line.fileno()),
            )
        threading.Thread(target=self._read_replies, daemon=True).start()
        with monitor:
            self._monitor = monitor.makefile("rw")
        self.monitor("qmp_capabilities")
        # Memory stays in its file, which every restored guest maps privately.
        ignore_shared = {"capability": "x-ignore-shared", "state": True}
        self.monitor("migrate-set-capabilities", capabilities=[ignore_shared])
        if snapshot:
            self._migrate("migrate-incoming", f"exec:cat '{snapshot}/devices'")
            self.monitor("cont")

    def monitor(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor)
        self._monitor.flush()
        for line in self._monitor:
            reply = json.loads(line)
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
        raise AssertionError("QEMU ended")

    def _migrate(self, command, uri):
        self.monitor(command, uri=uri)
        while (status := self.monitor("query-migrate").get("status")) != "completed":
            assert status != "failed"
            time.sleep(0.02)

    def save(self):
        self.monitor("stop")
        self._migrate("migrate", f"exec:cat >'{self.folder}/devices'")
        self.monitor("quit")
        self._process.wait()

    def _read_replies(self):
        with suppress(OSError), self._line.makefile("rb") as lines:
            for line in lines:
                # A power cut breaks lines off, and a caller may have stopped waiting.
                with suppress(ValueError, KeyError):
                    reply = json.loads(line)
                    self._replies.pop(reply["id"]).set_result(reply)
        for waiting in self._replies.values():
            waiting.set_result({"error": "QEMU ended"})

    def _result(self, reply, seconds, what):
        try:
            answer = reply.result(seconds)
        except TimeoutError:
            answer = {"error": f"no answer in {seconds} s"}
        assert "error" not in answer, f"{what}: {answer['error']}\n{self.console_text()[-3000:]}"
        return answer["result"]

    def console_text(self):
        return self.console.read_text(errors="replace")

    def expect_boot(self):
        self._booted = self._replies["booted"] = Future()

    def wait_for_daemon(self):
        self._result(self._booted, BOOT_SECONDS, "boot")

    def call(self, call, seconds=120, **arguments):
        request = {"id": next(self._ids), "call": call, "arguments": arguments}
        reply = self._replies[request["id"]] = Future()
        with self._sending:
            self._line.sendall(json.dumps(request).encode() + b"\n")
        return self._result(reply, seconds, f"{call} {arguments.get('command', '')}")

    def run(self, command, stdin=b"", timeout=180):
        stdin = base64.b64encode(stdin).decode()
        reply = self.call("run", timeout + 30, command=command, stdin=stdin, timeout=timeout)
        output = (base64.b64decode(reply[name]) for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(command, reply["status"], *output)

    def wait_for_boot(self):
        """Returns systemd's word for the outcome: `running`, or `degraded` if a unit failed."""
        self.wait_for_daemon()
        # Asking systemd to wait needs D-Bus, which starts late.
        self.run("systemctl start multi-user.target", timeout=BOOT_SECONDS)
        state = self.run("systemctl is-system-running --wait", timeout=BOOT_SECONDS)
        return state.stdout.decode().strip()

    def close(self):
        self._process.kill()
        self._process.wait()
        self._monitor.close()
        self._line.close()


@functools.cache
def snapshot(debian):
    """The folder of a guest that has booted, and has neither addresses nor Ripstop."""

    def build(folder):
        qemu = Qemu(debian, folder)
        try:
            state = qemu.wait_for_boot()
            assert state == "running", qemu.run("systemctl --failed; journalctl -p err").stdout
            qemu.run("sync")
            qemu.save()
        finally:
            qemu.close()

    version = subprocess.check_output(["qemu-system-x86_64", "--version"])
    inputs = [str(images.system(debian)), version, Path(__file__)]
    return images.cached(f"snapshot-{debian}", inputs, build)
