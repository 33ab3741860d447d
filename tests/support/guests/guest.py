"""Debian guests on a network that has no route out, as the tests use them."""

import base64
import io
import os
import shlex
import subprocess
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.guests import images, probes
from tests.support.guests.qemu import Qemu, mac, snapshot
from tests.support.peers import ROOT

# The test's own addresses. The guests route to the last two through the first.
GATEWAY, GATEWAY6 = "192.0.2.1", "2001:db8::1"
OFFICE, STRANGER = "198.51.100.7", "203.0.113.7"


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Guest:
    def __init__(self, qemu, debian, name, number):
        self.qemu, self.debian, self.name = qemu, debian, name
        self.address, self.address6 = f"192.0.2.{number}", f"2001:db8::{number}"

    def run(self, command, *, check=True, stdin="", timeout=180):
        """Runs `bash -ec COMMAND` as root, and returns a CompletedProcess with text."""
        done = self.qemu.run(command, stdin.encode(), timeout)
        done.stdout, done.stderr = (o.decode(errors="replace") for o in (done.stdout, done.stderr))
        assert not (check and done.returncode), (
            f"{self.name}: `{command}` gave {done.returncode}\n{done.stdout}{done.stderr}"
        )
        return done

    def write(self, path, content, mode=0o644):
        """Makes the folders too. As with any write, a power cut may lose it until `sync`."""
        data = content.encode() if isinstance(content, str) else content
        self.qemu.call("write", path=str(path), data=base64.b64encode(data).decode(), mode=mode)

    def read(self, path):
        done = self.qemu.run(f"cat {shlex.quote(str(path))}")
        assert not done.returncode, done.stderr
        return done.stdout

    def put(self, folder, *paths):
        """Copies this machine's files and folders into the guest's folder."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path in paths:
                tar.add(path, path.name, filter=lambda f: None if "__pycache__" in f.name else f)
        folder = shlex.quote(folder)
        done = self.qemu.run(f"mkdir -p {folder}; tar -xoC {folder}", archive.getvalue())
        assert not done.returncode, done.stderr

    def listen(self, *ports):
        """Echoes TCP and UDP on these ports in both families, now and from early in each boot."""
        self.qemu.call("listen", ports=ports)

    def reboot(self):
        """Returns when the boot has finished, with `running`, or `degraded` if a unit failed."""
        self.qemu.expect_boot()
        self.run("(sleep 0.2; systemctl reboot) &")
        return self.qemu.wait_for_boot()

    def power_cut(self):
        """As `reboot`, but what the guest has not yet written to its disks is lost."""
        self.qemu.expect_boot()
        self.qemu.monitor("system_reset")
        return self.qemu.wait_for_boot()

    def probe(self, port, *, ipv6=False, **options):
        return probes.probe(self.address6 if ipv6 else self.address, port, **options)

    def watch(self, port, *, ipv6=False, **options):
        return probes.Watch(self.address6 if ipv6 else self.address, port, **options)

    def wait_for(self, port, outcome, *, timeout=120, **options):
        deadline = time.monotonic() + timeout
        while (last := self.probe(port, **options)) != outcome:
            assert time.monotonic() < deadline, f"{self.name}: port {port} is still {last}"
            time.sleep(0.2)


class Machines(ExitStack):
    """Each guest's eth0 is on the bridge `lan`, and its eth1, which is down, on `back`."""

    def __init__(self, debian, folder):
        super().__init__()
        self.debian, self.guests, self._folder = debian, [], folder
        _ip(
            *(f"link add {bridge} up type bridge mcast_snooping 0" for bridge in ("lan", "back")),
            f"link set lan address {mac(1, 0)}",
            f"link set back address {mac(1, 1)}",
            f"address add {GATEWAY}/24 dev lan",
            f"address add {GATEWAY6}/64 dev lan nodad",
            *(f"address add {address}/32 dev lan" for address in (OFFICE, STRANGER)),
        )
        # So that probes reach a booting guest as soon as it has its address.
        for family in ("ipv4", "ipv6"):
            Path(f"/proc/sys/net/{family}/neigh/lan/retrans_time_ms").write_text("50")
            Path(f"/proc/sys/net/{family}/neigh/lan/mcast_solicit").write_text("100")

    def start(self, name="web-1", *, installed=ROOT, debian=None, disk=None):
        """A booted guest. `installed` is the checkout that was installed there, or None.

        Without one, `disk` may be an image of 2 GiB, which the guest has as /dev/vdb.
        """
        debian = debian or self.debian
        number = 11 + len(self.guests)
        folder = self._folder / name
        folder.mkdir()
        taps = (f"lan{number}", f"back{number}")
        for tap, bridge in zip(taps, ("lan", "back"), strict=True):
            _ip(f"tuntap add {tap} mode tap", f"link set {tap} master {bridge} up")
        release = installed and images.release(debian, installed)
        qemu = Qemu(
            debian,
            folder,
            snapshot=snapshot(debian),
            release=release or disk,
            number=number,
            taps=taps,
        )
        self.callback(qemu.close)
        guest = Guest(qemu, debian, name, number)
        qemu.call("wake", now=time.time(), seed=os.urandom(32).hex())
        guest.run(_personal(guest, number) + (_MOUNT_RELEASE if release else "") + "sync")
        self.guests.append(guest)
        return guest


def _personal(guest, number):
    """Does at once, and more cheaply, what ifupdown does at the next boot."""
    return f"""
echo {guest.name} >/etc/hostname
echo {guest.name} >/proc/sys/kernel/hostname
echo 127.0.1.1 {guest.name} >>/etc/hosts
echo 'auto eth0
iface eth0 inet static
    address {guest.address}/24
    gateway {GATEWAY}
iface eth0 inet6 static
    address {guest.address6}/64
    gateway {GATEWAY6}
    dad-attempts 0' >/etc/network/interfaces.d/eth0
echo eth0=eth0 >>/run/network/ifstate
echo eth0 >/run/network/ifstate.eth0
ip -batch - <<<'link set eth1 address {mac(number, 1)}
link set eth0 address {mac(number, 0)} up
address add {guest.address}/24 dev eth0
address add {guest.address6}/64 dev eth0 nodad
route add default via {GATEWAY}
route add default via {GATEWAY6}'
"""


_MOUNT_RELEASE = """
echo /dev/vdb /opt/ripstop ext4 noatime,X-mount.mkdir >>/etc/fstab
mount /opt/ripstop
tar -xf /opt/ripstop/rest.tar -C / --keep-directory-symlink
"""
