"""Bans with real processes, a real sshd, the real fail2ban, and real packets."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support.controller import ControllerThread
from tests.support.manifests import gnp
from tests.support.peers import CACHE, missing
from tests.support.sshd import SshServer
from tests.support.up import Up

ADMIN, SCANNER, SCANNER6, PRIVATE = "198.51.100.7", "203.0.113.9", "2001:db8:bad::9", "10.77.0.9"
OPEN = gnp("selector: all()\ningress: [{action: Allow}]\negress: [{action: Allow}]")
FAIL2BAN = CACHE / "fail2ban"


@pytest.fixture
def up(netns):
    with Up([ADMIN, SCANNER, SCANNER6, PRIVATE]) as made:
        server = socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)
        made.enter_context(server).listen(999)
        yield made


def is_banned(up, source, port=80):
    return not up.connects(source, port, 0.1)


@pytest.mark.parametrize("backend", ["nftables", pytest.param("iptables", marks=pytest.mark.heavy)])
def test_a_ban_comes_before_ssh_and_every_tool_names_it(up, backend):
    with SshServer(up.itself, 2201) as sshd:
        up.start(f"--backend={backend}")
        up.apply(OPEN)
        with (
            sshd.login(up.outside, up.itself.v4, f"-b {ADMIN}") as answers,
            sshd.login(up.outside, up.itself.v4, f"-b {SCANNER}"),
        ):
            up.until(lambda: len(up.facts().logins) == 2)
            assert "root is logged in to h from there" in up.run(f"ban {ADMIN}/24", status=2)
            before = up.admin.status().revision
            up.run(f"ban {SCANNER} {SCANNER6} --force --wait")
            up.run("ban --list bogons -f - --wait", stdin=f"10.0.0.0/8\n{up.itself.v4}\nfe80::/10")
            assert all(is_banned(up, each) for each in (SCANNER, SCANNER6, PRIVATE))
            assert is_banned(up, SCANNER, 2201) and up.connects(ADMIN, 80, 20) and answers()

        named = f"banned by Ban {SCANNER}"
        assert named in up.run(f"explain {SCANNER} host:h tcp/2201", status=1)
        assert named in up.run("exposed") and "everyone" in up.run("exposed")
        assert "BlockList bogons" in up.run("matrix")
        up.until(lambda: all(text in up.run("flows") for text in (named, "by BlockList bogons")))
        up.run(f"rollback {before} --wait")
        assert all(up.connects(each, 80, 20) for each in (SCANNER, SCANNER6, PRIVATE))


def test_explain_spares_a_container_on_dockers_bridge(up):
    up.itself.run("ip link add docker0 up type bridge")
    up.itself.run("ip address add 10.17.0.1/16 dev docker0")
    up.start()
    up.run("ban --list bogons -f -", stdin="10.0.0.0/8")
    up.until(lambda: up.facts().container_networks == ["10.17.0.0/16"])
    assert "banned by" not in up.run("explain 10.17.0.2 host:h tcp/80")
    assert "banned by" in up.run(f"explain {PRIVATE} host:h tcp/80", status=1)


def test_a_ban_ends_while_the_controller_is_away(up, tmp_path, monkeypatch):
    monkeypatch.setattr("ripstop.controller.bans._CHECK_SECONDS", 3600)
    with ControllerThread(tmp_path) as controller:
        up.start_agent(controller.address)
        up.run(f"ban {PRIVATE}")
        end = time.monotonic() + 4
        up.run(f"ban {SCANNER} --for 4s --wait")
    up.until(lambda: not is_banned(up, SCANNER))
    assert time.monotonic() > end - 0.1
    assert is_banned(up, PRIVATE)


@contextmanager
def fail2ban(up, folder):
    if not FAIL2BAN.is_dir():
        missing("fail2ban; ./dev setup --all unpacks it")
    for name in ("action.d", "filter.d"):
        (folder / name).mkdir()
    up.run(f"install fail2ban --conf-dir {folder}")
    (folder / "auth.log").touch()
    (folder / "filter.d/logins.conf").write_text("[Definition]\nfailregex = refused <HOST>$\n")
    (folder / "fail2ban.conf").write_text(
        f"[Definition]\nlogtarget = STDOUT\nloglevel = INFO\nsyslogsocket = auto\ndbfile = None\n"
        f"dbpurgeage = 1d\nallowipv6 = yes\nsocket = {up.folder}/f2b\npidfile = {folder}/pid\n"
    )
    jail = (
        f"enabled = true\nfilter = logins\nlogpath = {folder}/auth.log\nbackend = polling\n"
        "datepattern = {NONE}\nusedns = no\nignoreself = false\nmaxretry = 2\nfindtime = 1h\n"
        "banaction = ripstop\naction = %(banaction)s\n"
    )
    (folder / "jail.conf").write_text(f"[brief]\n{jail}bantime = 1h\n[ever]\n{jail}bantime = -1\n")
    # Debian's own Python: this release of fail2ban needs modules that later ones lack.
    python = shutil.which("python3", path="/usr/bin") or sys.executable
    environment = os.environ | {
        "PYTHONPATH": f"{FAIL2BAN}/usr/lib/python3/dist-packages:{os.getenv('PYTHONPATH', '')}",
        "RIPSTOP_CONTROLLER": f"unix:{up.folder}/data/controller.sock",
        "RIPSTOP_CONFIG": os.devnull,
    }

    def command(program, *arguments):
        return [python, f"{FAIL2BAN}/usr/bin/fail2ban-{program}", "-c", str(folder), *arguments]

    def client(*arguments):
        done = subprocess.run(command("client", *arguments), env=environment, capture_output=True)
        return done.returncode == 0

    with subprocess.Popen(command("server", "-f", "start"), env=environment) as server:
        try:
            up.until(lambda: server.poll() is not None or client("status", "ever"))
            assert server.poll() is None
            yield client
        finally:
            server.kill()


def test_fail2ban_bans_and_unbans(up, tmp_path):
    def bans():
        return {each.key.name: each.document for each in up.admin.get("Ban").objects}

    up.start()
    up.apply(OPEN)
    with fail2ban(up, tmp_path) as client:
        (tmp_path / "auth.log").write_text(f"refused {SCANNER}\n" * 2)
        up.until(lambda: len(bans()) == 2)
        assert '"until"' in bans()[f"fail2ban-brief.{SCANNER}"]
        assert '"until"' not in bans()[f"fail2ban-ever.{SCANNER}"]
        up.until(lambda: is_banned(up, SCANNER))
        assert client("set", "brief", "unbanip", SCANNER)
        up.until(lambda: list(bans()) == [f"fail2ban-ever.{SCANNER}"])
        assert client("set", "ever", "unbanip", SCANNER)
        up.until(lambda: not is_banned(up, SCANNER))
