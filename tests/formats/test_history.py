"""A history of whole documents, as 0.1.0 wrote it, and the same history as differences.

Revisions 1 to 4 each set the network set and the policy, with `SIZES` entries. Revision 5 deletes
the policy. Never write the files again once they are released.
"""

import asyncio
from pathlib import Path

import pytest

from ripstop.controller import history
from ripstop.controller.store.backup import decode_backup
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.manifests import Document
from ripstop.protocols.admin import AdminClient
from tests.support.controller import ControllerThread, eventually
from tests.support.etcd import Etcd

FILES = Path(__file__).parent
SIZES = {1: 300, 2: 301, 3: 299, 4: 305}


@pytest.fixture(params=["sqlite", pytest.param("etcd", marks=pytest.mark.heavy)])
def open_store(request, tmp_path):
    if request.param == "sqlite":
        yield lambda: SqliteStore(tmp_path / "store.db")
        return
    request.getfixturevalue("netns")
    with Etcd(tmp_path) as etcd:
        yield lambda: EtcdStore(etcd.urls, "/ripstop", patience=60)


async def restore(open_store, path):
    store = open_store()
    await store.replace(decode_backup(path.read_bytes(), path).snapshot, 0)
    await store.close()


def sizes(server):
    return [len(server.controller.replica.get(f"history/{revision}")) for revision in (2, 3, 4)]


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_history_becomes_differences_and_loses_nothing(
    open_store, tmp_path, monkeypatch, version
):
    monkeypatch.setattr(history, "_MAX_BYTES_SHORTENED_AT_ONCE", 15_000)
    path = FILES / version / "history.backup"
    stored = decode_backup(path.read_bytes(), path).snapshot.values
    assert (len(stored["history/2"]) > 5000) == (version == "1")
    asyncio.run(restore(open_store, path))
    with ControllerThread(tmp_path, open_store) as server:
        eventually(lambda: max(sizes(server)) < 800)
    with ControllerThread(tmp_path, open_store) as server, AdminClient([server.address]) as admin:
        assert [entry.revision for entry in admin.history()] == [1, 2, 3, 4, 5]
        for revision in (3, 1, 4, 2):
            admin.rollback(revision)
            policy, network_set = (
                Document.from_json(each.document).body["spec"] for each in admin.get().objects
            )
            nets = [f"10.{n >> 8}.{n & 255}.0/24" for n in range(SIZES[revision])]
            assert network_set["nets"] == policy["ingress"][0]["source"]["nets"] == nets
