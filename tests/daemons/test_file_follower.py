"""The files of `ripstop up`, beside what is applied."""

import asyncio
import contextlib
import json
import os

import pytest

from ripstop.controller.controller import Controller
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.daemons import file_follower
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.file_follower import OWN_ORIGIN, FileFollower
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.messages import admin_pb2 as pb
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.policy.base import Key
from ripstop.protocols.errors import Refused
from tests.support.documents import allow, host_policy, texts
from tests.support.peers import CACHE, missing

GUARD, OTHER = host_policy("guard"), allow("other", "web", "db")


def key(name):
    return pb.Key(kind="GlobalNetworkPolicy", name=name)


class Up:
    def __init__(self, store, folder):
        self._store, self.folder = store, folder
        self.addresses = ["192.0.2.1"]
        self._running = None

    def write(self, name, *bodies):
        (self.folder / f"{name}.yaml").write_text("\n---\n".join(map(json.dumps, bodies)))

    async def load(self):
        await self.stop()
        self.controller = Controller(self._store)
        await self.controller.load()

    async def start(self, name="box", role="web"):
        def endpoint():
            return wildcard_host_endpoint(name, {"role": role}, self.addresses, OWN_ORIGIN)

        await self.load()
        controller = self.controller
        self.follower = FileFollower(controller, [self.folder], name, endpoint)
        await self.follower.start()
        await controller.replica.write(lambda txn: controller.nodes.put(txn, name, NodeRecord()))
        self._running = asyncio.create_task(self.follower.run())

    async def stop(self):
        if self._running:
            self._running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._running

    async def apply(self, *bodies, caller="test", unprotect=(), **request):
        options = pb.WriteOptions(unprotect=unprotect)
        request = pb.ApplyRequest(options=options, documents=texts(*bodies), **request)
        return await self.controller.rollout.apply(caller, request)

    @property
    def names(self):
        return {each.name for each in self.controller.catalog.objects}

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)

    async def until_notice(self, words):
        await self.until(lambda: words in self.follower.notice())


@pytest.fixture
async def up(tmp_path, monkeypatch):
    monkeypatch.setattr(file_follower, "_LOOK_SECONDS", 0.01)
    (tmp_path / "policies").mkdir()
    store = SqliteStore(tmp_path / "store.db")
    up = Up(store, tmp_path / "policies")
    yield up
    await up.stop()
    await store.close()


@pytest.mark.parametrize("slip", [[], [host_policy("guard", selector="has(ripstop/hosts)")]])
async def test_a_slip_keeps_the_last_good_policy_until_it_is_meant(up, slip):
    up.write("guard", GUARD)
    up.write("other", OTHER)
    await up.start()
    good = dict(up.controller.catalog.objects)
    up.write("guard", *slip)
    await up.until_notice("box's ingress would no longer be policed")
    await up.start()
    assert "ripstop/unprotect: box" in up.follower.notice()
    assert up.controller.catalog.objects == good

    up.write(
        "other",
        OTHER | {"metadata": {"name": "other", "annotations": {"ripstop/unprotect": "box"}}},
    )
    await up.until_notice("no policy selects this host")


async def test_other_labels_or_another_name_do_not_unprotect(up):
    up.write("guard", GUARD)
    await up.start()
    await up.start(role="wbe")
    assert "no longer be policed" in up.follower.notice()
    await up.start(name="renamed")
    assert (up.names, up.follower.notice()) == ({"renamed", "guard"}, "")
    with pytest.raises(DaemonError, match="--name renamed"):
        await up.start(name="box", role="wbe")


async def test_what_was_applied_stays_with_no_files_and_through_edits(up):
    await up.start()
    assert "no policy selects" in up.follower.notice()
    await up.apply(GUARD)
    await up.until(lambda: not up.follower.notice())
    up.addresses.append("192.0.2.2")
    objects = up.controller.catalog.objects
    await up.until(lambda: len(objects[Key("HostEndpoint", "", "box")].addresses) == 2)
    up.write("other", OTHER)
    await up.until(lambda: "other" in up.names)
    await up.start()
    up.write("other", allow("third", "web", "db"))
    await up.until(lambda: up.names == {"box", "guard", "third"})
    assert not up.follower.notice()


async def test_commands_leave_the_objects_of_the_files_alone(up):
    up.write("all", GUARD, OTHER)
    await up.start()
    with pytest.raises(Refused, match=r"all\.yaml:3"):
        await up.apply(allow("other", "api", "db"))
    with pytest.raises(Refused, match="edit it there"):
        await up.apply(delete=[key("other")])
    await up.apply(allow("applied", "web", "db"), prune=True)
    assert up.names == {"box", "guard", "other", "applied"}
    await up.controller.rollout.rollback("test", pb.RollbackRequest(revision=0))
    assert up.names == {"box", "guard", "other"}


async def test_the_last_file_is_given_up_by_deleting_its_objects(up):
    up.write("guard", GUARD)
    await up.start()
    (up.folder / "guard.yaml").unlink()
    await up.until_notice("no manifests")
    await up.apply(delete=[key("guard")], unprotect=["box"])
    await up.until_notice("no policy selects")


async def test_the_files_take_over_an_applied_object_only_in_the_same_form(up):
    await up.start()
    await up.apply(OTHER)
    up.write("all", GUARD, changed := allow("other", "api", "db"))
    await up.until_notice("was applied in another form")
    await up.apply(changed)
    await up.until(lambda: "guard" in up.names)
    up.write("all", GUARD)
    await up.until(lambda: up.names == {"box", "guard"})


async def test_in_a_store_of_format_1_the_history_tells_what_came_from_the_files(up):
    await up.load()
    await up.apply(GUARD, OTHER, caller="ripstop up", prune=True)
    await up.apply(allow("applied", "web", "db"))
    up.write("guard", GUARD)
    await up.start()
    assert up.names == {"box", "guard", "applied"}


async def test_unchanged_files_are_judged_again_without_being_read(up, monkeypatch):
    up.write("policies", GUARD)
    await up.start()
    follow, judged = up.controller.rollout.follow, []
    monkeypatch.setattr(file_follower, "load", None)
    monkeypatch.setattr(up.controller.rollout, "follow", lambda *a: judged.append(a) or follow(*a))
    await up.apply(OTHER)
    await up.until(lambda: judged)


def test_saving_an_included_file_counts_as_trying_again(tmp_path):
    own, base = tmp_path / "own.yaml", tmp_path / "base.yaml"
    for file, seconds in (own, 1), (base, 3):
        file.write_text("")
        os.utime(file, (seconds, seconds))
    assert not file_follower._saved_since([own], [], 2000)
    assert file_follower._saved_since([own], [base, tmp_path / "gone.yaml"], 2000)


@pytest.mark.heavy
async def test_a_kustomizations_base_outside_the_folder_is_followed(up, monkeypatch):
    if not (CACHE / "renderers").exists():
        missing("kustomize; ./dev setup --all installs it")
    monkeypatch.setenv("PATH", f"{CACHE / 'renderers'}:{os.environ['PATH']}")
    (up.folder.parent / "base").mkdir()
    up.write("kustomization", {"resources": ["../base"]})
    up.write("../base/kustomization", {"resources": ["policies.yaml"]})
    up.write("../base/policies", GUARD)
    await up.start()
    assert "guard" in up.names
    up.write("../base/policies", GUARD, OTHER)
    await up.until(lambda: "other" in up.names)
