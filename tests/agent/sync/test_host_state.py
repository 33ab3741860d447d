"""The path from the feed to the disk. The dataplane is stood in for, to see what it is sent."""

import asyncio
import random
import sqlite3

import pytest

from ripstop.agent.sync import host_state, state_file
from ripstop.agent.sync.host_state import FeedBatch, HostState
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import Cursor, Trial
from tests.support.shares import Picture

LONG_TRIAL = Trial(revision=2, remaining_ms=600_000)


def policy(name):
    return ToDataplane(policy_update={"id": {"name": name}})


class Host:
    def __init__(self, path):
        self.path = path

    async def boot(self):
        self.picture, self.batches = Picture(), []
        self.saved = SavedState(StateFolder(self.path, self.path))
        self.state = HostState(self.saved, self._submit)
        await self.state.restore()

    async def reboot(self):
        await self.state.close()
        await self.boot()

    def _submit(self, messages):
        self.batches.append([message.WhichOneof("payload") for message in messages])
        self.picture.take(messages)
        enforced = asyncio.get_running_loop().create_future()
        enforced.set_result(None)
        return enforced

    async def take(self, revision, *updates, **keywords):
        await self.state.take(FeedBatch(updates, Cursor(revision=revision), **keywords))

    async def applied(self):
        await asyncio.sleep(0)
        return (await self.state.applied()).revision

    @property
    def policies(self):
        return self.picture.names("policy")

    def fill_disk(self, monkeypatch, step="save"):
        def full(*args, **keywords):
            raise sqlite3.OperationalError("database or disk is full")

        monkeypatch.setattr(self.saved, step, full)


@pytest.fixture
async def host(tmp_path):
    host = Host(tmp_path)
    await host.boot()
    assert host.batches == []
    await host.take(1, policy("old"), snapshot=True)
    yield host
    await host.state.close()


async def test_a_snapshot_removes_what_it_does_not_name_in_the_same_batch(host):
    await host.take(2, policy("new"), snapshot=True)
    assert host.batches[-1] == ["policy_update", "policy_remove", "in_sync"]
    assert (host.policies, await host.applied()) == (["new"], 2)


async def test_a_reboot_restores_what_was_enforced(host, monkeypatch):
    monkeypatch.setattr(state_file, "_DELTAS_BEFORE_FOLDING", 7)
    rng, members = random.Random(1), set()
    await host.take(2, ToDataplane(ipset_update={"id": "s"}))
    for revision in range(3, 120):
        member, name = f"10.0.0.{rng.randrange(9)}", rng.choice("abc")
        change = "removed_members" if member in members else "added_members"
        members ^= {member}
        other = rng.choice([policy(name), ToDataplane(policy_remove={"id": {"name": name}})])
        await host.take(
            revision, ToDataplane(ipset_delta_update={"id": "s", change: [member]}), other
        )
        if rng.random() < 0.1:
            before = host.picture
            await host.reboot()
            assert host.picture.items == before.items
            assert (host.batches[0][-1], await host.applied()) == ("in_sync", revision)
            host.state.needs_snapshot = False
    assert host.picture.members() == sorted(members)


async def test_an_unconfirmed_trial_is_taken_back(host, monkeypatch):
    monkeypatch.setattr(host_state, "TRIAL_GRACE_MS", 0)
    await host.take(2, policy("risky"), trial=Trial(revision=2, remaining_ms=50))
    await host.take(3, policy("later"), trial=Trial(revision=2, remaining_ms=600_000))
    assert host.policies == ["later", "old", "risky"]
    timer = asyncio.create_task(host.state.end_unconfirmed_trials())
    while host.policies != ["old"]:
        await asyncio.sleep(0.01)
    timer.cancel()
    assert await host.applied() == 1
    await host.take(4, policy("a-difference-from-revision-3"))
    assert host.policies == ["old"]
    await host.take(4, policy("confirmed-after-all"), snapshot=True)
    assert host.policies == ["confirmed-after-all"]


@pytest.mark.parametrize(
    ("seconds_later", "policies"), [(1, ["old", "risky"]), (700, ["old"]), (-3600, ["old"])]
)
async def test_a_trial_keeps_its_deadline_across_a_reboot(
    host, monkeypatch, seconds_later, policies
):
    await host.take(2, policy("risky"), trial=LONG_TRIAL)
    then = host_state.now_ms() + seconds_later * 1000
    monkeypatch.setattr(host_state, "now_ms", lambda: then)
    await host.reboot()
    assert (host.policies, len(host.batches)) == (policies, 1)


async def test_a_confirmed_trial_stays(host, monkeypatch):
    await host.take(2, policy("risky"), trial=LONG_TRIAL)
    await host.take(3)
    monkeypatch.setattr(host_state, "now_ms", lambda: 2**62)
    await host.reboot()
    assert host.policies == ["old", "risky"]


async def test_with_a_full_disk_a_change_is_enforced_but_not_reported(host, monkeypatch):
    host.fill_disk(monkeypatch)
    await host.take(2, policy("new"))
    assert (host.policies, await host.applied()) == (["new", "old"], 1)
    assert "disk is full" in host.state.disk_problem
    monkeypatch.undo()
    await host.take(2, policy("new"), policy("old"), snapshot=True)
    assert (await host.applied(), host.state.disk_problem) == (2, "")


async def test_with_a_full_disk_no_trial_begins(host, monkeypatch):
    host.fill_disk(monkeypatch)
    await host.take(2, policy("risky"), trial=LONG_TRIAL)
    assert (host.policies, host.state.needs_snapshot) == (["old"], True)


async def test_a_trial_that_was_saved_but_not_synced_keeps_its_way_back(host, monkeypatch):
    """A full disk often takes the commit, whose log is reused, and refuses the checkpoint."""
    host.fill_disk(monkeypatch, "sync")
    await host.take(2, policy("risky"), trial=LONG_TRIAL)
    assert host.policies == ["old"]
    monkeypatch.undo()
    await host.take(2, policy("old"), policy("risky"), snapshot=True, trial=LONG_TRIAL)
    assert host.policies == ["old", "risky"]
    monkeypatch.setattr(host_state, "now_ms", lambda: 2**62)
    await host.reboot()
    assert (host.policies, await host.applied()) == (["old"], 1)


@pytest.mark.parametrize("reboots", [False, True])
async def test_a_trial_whose_outcome_was_missed_is_no_way_back(host, monkeypatch, reboots):
    await host.take(2, policy("risky"), trial=LONG_TRIAL)
    if reboots:
        await host.reboot()
    second = Trial(revision=4, remaining_ms=600_000)
    await host.take(4, policy("old"), policy("second"), snapshot=True, trial=second)
    assert host.policies == ["old", "second"]
    monkeypatch.setattr(host_state, "now_ms", lambda: 2**62)
    await host.reboot()
    assert (host.policies, await host.applied()) == (["old"], 1)


async def test_a_confirmed_trial_is_the_way_back_from_the_next(host, monkeypatch):
    await host.take(2, policy("kept"), trial=LONG_TRIAL)
    await host.take(3)
    await host.take(4, policy("risky"), trial=Trial(revision=4, remaining_ms=600_000))
    monkeypatch.setattr(host_state, "now_ms", lambda: 2**62)
    await host.reboot()
    assert (host.policies, await host.applied()) == (["kept", "old"], 3)


async def test_a_save_does_not_start_the_log_anew(host):
    """SQLite would wait for the disk to take the log's new header."""

    def headers():
        return [log.read_bytes()[:32] for log in sorted(host.path.glob("*-wal"))]

    assert await host.applied() == 1
    before = headers()
    await host.take(2, policy("new"))
    assert len(before) == 2 and headers() == before
