"""Each way to change the stored policy refuses to unprotect a host, unless that is meant."""

import asyncio
import json

import pytest

from ripstop.controller.protection import MARK_PREFIX
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.protocols.errors import Refused
from tests.support.documents import host_endpoint, host_policy, texts
from tests.support.secure import run_command

HOST, GUARD = host_endpoint("a"), host_policy("guard")


@pytest.fixture(autouse=True)
def joined(server):
    controller = server.controller
    write = controller.replica.write(lambda txn: controller.nodes.put(txn, "a", NodeRecord()))
    asyncio.run_coroutine_threadsafe(write, server._loop).result()


@pytest.mark.parametrize(
    "line",
    [
        "delete hostendpoint a",
        "delete globalnetworkpolicy guard",
        "apply -f {folder}/guard.json --prune",
        "apply -f {folder}/typo.json",
        "rollback 1",
    ],
)
def test_a_command_has_to_name_the_host(server, admin, tmp_path, line):
    def run(options="", **expected):
        command = f"{line.format(folder=tmp_path)} {options}"
        return run_command(command, RIPSTOP_CONTROLLER=server.address, **expected)

    (tmp_path / "guard.json").write_text(json.dumps(GUARD))
    (tmp_path / "typo.json").write_text(json.dumps(host_policy("guard", selector="has(roles)")))
    revision = admin.apply(texts(HOST, GUARD)).revision
    for options in ("", "--dry-run", "--unprotect b"):
        assert "add --unprotect a" in run(options, status=2)
    run("--unprotect a --dry-run")
    assert admin.status().revision == revision
    run("--unprotect a")
    assert admin.status().revision == revision + 1
    assert server.controller.replica.get(MARK_PREFIX + "a")


def test_an_annotation_counts_only_in_the_change_that_adds_it(admin):
    def annotated(selector):
        policy = host_policy("guard", selector=selector)
        policy["metadata"]["annotations"] = {"ripstop/unprotect": "b, a"}
        return texts(policy)

    admin.apply(texts(HOST, GUARD))
    admin.apply(annotated("role == 'db'"))
    admin.apply(annotated("has(role)"))
    with pytest.raises(Refused, match="no longer be policed"):
        admin.apply(annotated("has(roles)"))


def test_a_trial_that_protected_a_host_can_be_undone(admin):
    admin.apply(texts(HOST, GUARD), confirm_within=600)
    admin.settle(keep=False)
    assert not admin.get().objects


def test_a_restore_has_to_name_the_host(server, admin, tmp_path):
    (backup := tmp_path / "backup").write_bytes(admin.backup())
    admin.apply(texts(HOST, GUARD))
    server.stop()
    line = f"restore {backup} --data {tmp_path} --replace"
    assert "add --unprotect a" in run_command(line, status=2)
    run_command(f"{line} --unprotect a")
    server.start()
    assert not server.controller.catalog.objects
    assert server.controller.replica.get(MARK_PREFIX + "a")
