import json
import stat
import sys

import pytest

from ripstop.controller.store import Snapshot, StoreError
from ripstop.controller.store.backup import decode_backup, encode_backup
from tests.support.documents import allow
from tests.support.secure import SecureCluster, run_command


@pytest.fixture
def cluster(tmp_path):
    with SecureCluster(tmp_path / "first") as cluster:
        cluster.apply(allow("web-to-db", "web", "db"))
        yield cluster


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "backup"
    path.write_bytes(encode_backup(Snapshot(7, {"objects/a": b"1", "nodes/b": b""})))
    return path


def test_a_restored_cluster_has_the_objects_the_history_and_the_ca(cluster, tmp_path):
    path, alice = tmp_path / "backup", cluster.issue("admin")
    saved = json.loads(cluster.admin(f"backup {path} --json"))
    assert (saved["objects"], stat.S_IMODE(path.stat().st_mode)) == (1, 0o600)
    run_command(f"restore {path} --data {tmp_path}/second")
    with SecureCluster(tmp_path / "second") as second:
        for line in ("history --json", "get globalnetworkpolicy -o yaml"):
            remote = f"{line} --controller {second.address} --credentials {alice}"
            assert run_command(remote) == cluster.admin(line)


@pytest.mark.parametrize("role", ["reader", "node"])
def test_only_an_admin_may_take_one(cluster, tmp_path, role):
    line = f"backup {tmp_path}/backup --credentials {cluster.issue(role)}"
    assert "needs the role admin" in run_command(line, status=2)
    assert not (tmp_path / "backup").exists()


def test_a_backup_replaces_no_file_unless_told(cluster, file):
    before = file.read_bytes()
    assert "--overwrite" in cluster.admin(f"backup {file}", status=2)
    assert file.read_bytes() == before
    cluster.admin(f"backup {file} --overwrite")
    assert (file.read_bytes() != before, stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)


def test_a_restore_replaces_no_cluster_unless_told(file, tmp_path):
    data = f"--data {tmp_path}/data"
    run_command(f"restore {file} {data}")
    file.write_bytes(encode_backup(Snapshot(3, {})))
    revision = f"backup {tmp_path}/copy --overwrite --offline --json {data}"
    assert "at revision 7; nothing was changed" in run_command(f"restore {file} {data}", status=2)
    assert json.loads(run_command(revision))["revision"] == 7
    run_command(f"restore {file} {data} --replace")
    assert json.loads(run_command(revision))["revision"] == 3


def test_a_check_and_a_backup_of_nothing_make_no_store(file, tmp_path):
    data = f"--data {tmp_path}/data"
    assert "revision 7 (objects: 1, hosts: 1)" in run_command(f"restore {file} --check {data}")
    assert "no cluster" in run_command(f"backup {tmp_path}/copy --offline {data}", status=2)
    assert "add --offline" in run_command(f"backup {tmp_path}/copy {data}", status=2)
    assert list(tmp_path.iterdir()) == [file]


def test_the_store_is_found_by_the_controllers_settings(file, tmp_path):
    settings = tmp_path / "ripstop.toml"
    settings.write_text('[controller]\ndata = "kept"\nlisten = "127.0.0.1:7643"\n')
    run_command(f"restore {file} --config {settings}")
    assert (tmp_path / "kept/store.db").exists()


def test_no_cut_and_no_flipped_bit_goes_unnoticed(file):
    data = file.read_bytes()
    for position in range(len(data)):
        flipped = [
            data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]
            for bit in range(8)
        ]
        for damaged in (data[:position], *flipped):
            with pytest.raises(StoreError):
                decode_backup(damaged, "the file")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--etcd 127.0.0.1:2379", "write https://HOST:2379"),
        ("--etcd http://127.0.0.1,https://127.0.0.2", "use one kind"),
        ("--etcd https://me:secret@127.0.0.1", "takes no password"),
        ("--etcd http://127.0.0.1 --etcd-user me:secret", "the name alone"),
        ("--etcd http://127.0.0.1 --etcd-user me", "need each other"),
        ("--etcd http://127.0.0.1 --etcd-user me --etcd-password-file none", "cannot read none"),
        ("--etcd http://127.0.0.1 --etcd-prefix /", "a name of its own"),
        ("--etcd http://127.0.0.1 --etcd-ca FILE", "need --etcd https://"),
        ("--etcd https://127.0.0.1 --etcd-ca FILE", "cannot read a PEM certificate"),
        ("--etcd https://127.0.0.1 --etcd-key FILE", "needs --etcd-certificate"),
        ("--etcd https://127.0.0.1 --etcd-certificate FILE", "both must be PEM"),
    ],
)
def test_bad_etcd_options(file, options, message):
    output = run_command(f"restore {file} {options.replace('FILE', str(file))}", status=2)
    assert message in " ".join(output.split())
    assert "secret" not in output


def test_the_missing_extra_is_named(file, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("ripstop.controller.store.etcd")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "grpclib", None)
    output = run_command(f"restore {file} --etcd http://127.0.0.1", status=2)
    assert 'pip install ".[etcd]"' in output
