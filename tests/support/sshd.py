"""A real SSH server in a network namespace, and real clients that log in to it as root."""

import os
import select
import shlex
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.host import wait_for
from tests.support.peers import CACHE, missing, program

_UNPACKED = CACHE / "ssh"
# The server wants a folder in /run, a user and root's keys. It gets them in mounts of its own.
_PRIVATELY = """
mount -t tmpfs none /run
mkdir /run/sshd
mount --bind "$1/passwd" /etc/passwd
shift
exec "$@"
"""


class SshServer(ExitStack):
    """`kind` is sshd or dropbear. Either lets `ssh -R` listen on every address."""

    def __init__(self, peer, port=22, kind="sshd"):
        super().__init__()
        self._peer, self.port, self._kind = peer, port, kind

    def __enter__(self):
        server = _UNPACKED / "usr/sbin" / self._kind
        if not server.exists():
            missing(f"{self._kind}; ./dev setup --all installs it")
        if os.geteuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
            missing("the user ids that an SSH server needs; run as root")
        with ExitStack() as stack:
            home = self._home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (home / ".ssh").mkdir(0o700)
            keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / "key"]
            subprocess.run(keygen, check=True)
            (home / "key.pub").rename(home / ".ssh/authorized_keys")
            users = f"root:*:0:0::{home}:/bin/sh", "sshd:*:65534:65534::/run/sshd:/bin/false"
            (home / "passwd").write_text("\n".join(users) + "\n")
            options = self._openssh() if self._kind == "sshd" else self._dropbear()
            command = ["unshare", "--mount", "sh", "-ec", _PRIVATELY, "sh", home, server, *options]
            self.process = stack.enter_context(_running(self._peer, command))
            wait_for(lambda: self._is_listening(self.port))
            self.push(stack.pop_all())
        return self

    def _openssh(self):
        settings = [f"HostKey {self._home}/key", f"Port {self.port}", "GatewayPorts yes"]
        settings += ["UsePAM no", "PidFile none"]
        for helper, setting in ("session", "SshdSessionPath"), ("auth", "SshdAuthPath"):
            if (path := _UNPACKED / f"usr/lib/openssh/sshd-{helper}").exists():
                settings.append(f"{setting} {path}")
        (self._home / "config").write_text("\n".join(settings) + "\n")
        return ["-D", "-e", "-f", self._home / "config"]

    def _dropbear(self):
        key = self._home / "dropbear.key"
        keygen = [_UNPACKED / "usr/bin/dropbearkey", "-t", "ed25519", "-f", key]
        subprocess.run(keygen, check=True, capture_output=True)
        return ["-F", "-E", "-a", "-r", key, "-p", str(self.port)]

    def _is_listening(self, port):
        assert self.process.poll() is None, "the server has ended"
        return self._peer.run(f"ss -Htln sport = :{port}")

    @contextmanager
    def login(self, client, address, options=""):
        """An open session. Calling what it yields says whether the session still answers."""
        command = [program("ssh"), "-F", "none", "-i", self._home / "key", "-p", str(self.port)]
        for option in ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes"):
            command += ["-o", option]
        command += [
            "-o",
            "ExitOnForwardFailure=yes",
            *shlex.split(options),
            f"root@{address}",
            "cat",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with _running(client, command, **pipes) as ssh:

            def answers(seconds=60):
                ssh.stdin.write(b"x")
                return bool(select.select([ssh.stdout], [], [], seconds)[0] and ssh.stdout.read(99))

            assert answers(), "cannot log in"
            yield answers


@contextmanager
def _running(peer, command, **options):
    with peer.namespace.entered():
        process = subprocess.Popen(command, **options)
    with process:
        try:
            yield process
        finally:
            process.terminate()
