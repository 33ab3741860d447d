"""The files in `1/` were written in format 1. Never write them again: every release must open them.

They hold one small cluster. Its CA's key is a throw-away that protects nothing.
"""

import base64
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from ripstop import rpc
from ripstop.cli.contexts import Context, Contexts, contexts_file
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.lab.daemon import RIPSTOP
from ripstop.messages.hosts_pb2 import ClaimRequest, WorkloadSpec
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.trust.files import CredentialsFile
from tests.support.controller import ControllerThread, eventually
from tests.support.etcd import Etcd
from tests.support.secure import run_command

FILES = Path(__file__).parent / "1"


def assert_whole(server, policies):
    def names(kind):
        return [stored.key.name for stored in admin.get(kind).objects]

    with AdminClient([server.address]) as admin:
        eventually(lambda: names("GlobalNetworkPolicy") == policies)
        assert names("WorkloadEndpoint") == ["db", "job", "web"]
        assert names("StagedHostEndpoint") == ["a"]
        assert [node.name for node in admin.status().nodes] == ["a"]
        admin.rollback(2)
        assert names("GlobalNetworkPolicy") == ["first"]
    with rpc.get_proxy(HostsProtocol, server.address) as hosts:
        workload = WorkloadSpec(id="new", runtime="run", namespace="default", name="new")
        claim = hosts.claim(ClaimRequest(node="a", interface="calinew", workload=workload))
    assert claim.addresses[0].startswith("10.9.0.")
    assert claim.addresses != ["10.9.0.1"]
    listed = run_command("credentials list", RIPSTOP_CONTROLLER=server.address)
    assert "revoked" in next(line for line in listed.splitlines() if "auditor" in line)


def test_the_store_opens_and_its_trial_is_undone(tmp_path):
    shutil.copy(FILES / "store.db", tmp_path)
    with ControllerThread(tmp_path) as server:
        assert_whole(server, ["first", "second"])


def test_the_backup_restores(tmp_path):
    run_command(f"restore {FILES / 'cluster.backup'} --data {tmp_path}")
    with ControllerThread(tmp_path) as server:
        assert_whole(server, ["first", "second"])


@pytest.mark.heavy
def test_the_keys_in_etcd_open(netns, tmp_path):
    with Etcd(tmp_path) as etcd:
        for key, value in json.loads((FILES / "etcd.json").read_text()).items():
            etcd.put(key, base64.b64decode(value))
        with ControllerThread(tmp_path, lambda: EtcdStore(etcd.urls, "/ripstop")) as server:
            assert_whole(server, ["first", "second", "third"])


def daemon(name, data):
    controller = [f"--controller=unix:{data}/absent", "--name=a"] if name == "agent" else []
    return [*RIPSTOP, name, f"--config={os.devnull}", f"--data={data}", *controller]


def test_the_agent_enforces_its_state_from_before_the_trial(netns, tmp_path):
    def ruleset():
        assert agent.poll() is None
        return subprocess.run(["nft", "list", "ruleset"], capture_output=True, text=True).stdout

    shutil.copy(FILES / "agent.db", tmp_path)
    with subprocess.Popen(daemon("agent", tmp_path)) as agent:
        try:
            eventually(lambda: all(word in ruleset() for word in ("first", "second", "calijob")))
            assert "on-trial" not in ruleset()
        finally:
            agent.terminate()


def made_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10_000])


@pytest.mark.parametrize(
    ("name", "file", "harm", "words"),
    [
        ("controller", "store.db", made_newer, "format 99"),
        ("controller", "store.db", cut_short, "damaged"),
        ("agent", "agent.db", made_newer, "format 99"),
    ],
)
def test_a_daemon_refuses_a_newer_or_damaged_file(netns, tmp_path, name, file, harm, words):
    path = Path(shutil.copy(FILES / file, tmp_path))
    harm(path)
    before = path.read_bytes()
    done = subprocess.run(daemon(name, tmp_path), capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert words in done.stderr
    assert str(path) in done.stderr
    assert path.read_bytes() == before


def test_credentials_and_contexts_open(tmp_path, monkeypatch):
    blocks = [f"-----BEGIN {kind}-----\nAA==\n-----END {kind}-----\n" for kind in PEM_KINDS]
    path = tmp_path / "node.pem"
    path.write_text(CREDENTIALS + "".join(blocks))
    path.chmod(0o600)
    read = CredentialsFile.read(path)
    assert (read.name, read.controllers, read.expires.year) == ("a", ["192.0.2.10:7643"], 2027)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    contexts_file().parent.mkdir()
    contexts_file().write_text(CONTEXTS)
    assert Contexts.load() == Contexts({"prod": Context("192.0.2.10:7643", "a.pem")}, "prod")


PEM_KINDS = ("PRIVATE KEY", "CERTIFICATE", "CERTIFICATE")
CREDENTIALS = """\
ripstop-credentials: 1
name: a
controllers: 192.0.2.10:7643
expires: 2027-03-25T12:00:00Z
renew-after: 2027-01-24T12:00:00Z
"""
CONTEXTS = """\
{"version": 1, "current": "prod",
 "contexts": {"prod": {"controller": "192.0.2.10:7643", "credentials": "a.pem"}}}
"""
