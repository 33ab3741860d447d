import time

import pytest

from ripstop.agent.bans import BanManager, with_deadlines
from ripstop.cli.bans import document
from ripstop.controller import bans, history
from ripstop.host.state import DesiredState
from ripstop.host.updates import decode
from ripstop.manifests import Document, loads
from ripstop.messages.bans import Countdown
from ripstop.messages.dataplane_pb2 import IPSetUpdate, ToDataplane
from ripstop.messages.records_pb2 import HistoryRecord
from ripstop.plumbing import boot_clock
from ripstop.plumbing.clock import now_ms, timestamp
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.errors import Refused, TrialOpen
from tests.support.controller import ControllerThread, eventually
from tests.support.manifests import doc, gnp
from tests.support.secure import run_command

DAY_MS = 86_400_000


def block_list(numbers):
    text = "\n".join(f"10.{n >> 8}.{n & 255}.0/24" for n in numbers)
    return document("BlockList", "feed", addresses=text)


def ban(seconds):
    until = timestamp(now_ms() + seconds * 1000)
    return [document("Ban", "b", address="203.0.113.9", until=until).to_json()]


def test_history_keeps_differences_and_rolls_back_by_them(server, admin):
    versions = [range(2000), range(2001), range(3, 2001), range(5000, 5003), range(5000, 5004)]
    lists = [block_list(numbers) for numbers in versions]
    revisions = [admin.apply([each.to_json()]).revision for each in lists]
    for revision in revisions[1:3]:
        stored = server.controller.replica.get(f"history/{revision}")
        assert HistoryRecord.FromString(stored).previous and len(stored) < 600
    for index in (1, 4, 0, 2, 3, 1):
        admin.rollback(revisions[index])
        assert Document.from_json(admin.get().objects[0].document) == lists[index]


@pytest.mark.parametrize("step_ms", [-DAY_MS, DAY_MS])
def test_a_step_of_the_clock_neither_ends_a_ban_nor_keeps_it(tmp_path, monkeypatch, step_ms):
    with ControllerThread(tmp_path) as server, AdminClient([server.address]) as admin:
        revision = admin.apply(ban(3600)).revision
    for module in (bans, boot_clock):
        monkeypatch.setattr(module, "now_ms", lambda: now_ms() + step_ms)
    with ControllerThread(tmp_path) as server, AdminClient([server.address]) as admin:
        time.sleep(0.7)
        assert admin.get().objects
        monkeypatch.setattr(bans, "boot_ms", lambda: boot_clock.boot_ms() + 3_600_000)
        eventually(lambda: not admin.get().objects)
        assert [entry.revision for entry in admin.history()] == [revision]


@pytest.mark.parametrize(
    ("rebooted", "step_ms", "left"),
    [(0, DAY_MS, 3000), (0, -DAY_MS, 3000), (1, 0, 3000), (1, -DAY_MS, 3600), (1, DAY_MS, None)],
)
def test_a_host_goes_on_counting_after_a_restart(monkeypatch, rebooted, step_ms, left):
    update = IPSetUpdate(id="ban:Ban/b", members=["203.0.113.9", str(Countdown(3_600_000))])
    saved = list(with_deadlines([ToDataplane(ipset_update=update)]))
    later = boot_clock.boot_ms() + 600_000
    for module in ("ripstop.plumbing.boot_clock", "ripstop.agent.bans"):
        monkeypatch.setattr(f"{module}.boot_ms", lambda: later)
    monkeypatch.setattr(boot_clock, "now_ms", lambda: now_ms() + 600_000 + step_ms)
    if rebooted:
        monkeypatch.setattr(boot_clock, "_boot_id", lambda: "another")
    manager = BanManager(rules := DesiredState())
    manager.on_update(*decode(saved, ()))
    manager.end_due()
    assert bool(rules.bans) == bool(left)
    assert not left or manager.seconds_to_next_end == pytest.approx(left, abs=60)


def test_a_ban_that_would_do_nothing_is_refused(admin):
    with pytest.raises(Refused, match="has ended already"):
        admin.apply(ban(-5))
    with pytest.raises(Refused, match="the cluster's own"):
        admin.apply([document("Ban", "b", address="127.0.0.1").to_json()])


def texts(*manifests):
    return [each.to_json() for each in loads("---\n".join(manifests)).documents]


def kinds(admin):
    return sorted((each.key.kind, each.key.name) for each in admin.get().objects)


def test_prune_lifts_only_the_bans_that_came_from_files(admin):
    admin.apply([*ban(3600), block_list(range(2)).to_json()])
    before = kinds(admin)
    admin.apply(texts(doc("Ban", "filed", "{address: 203.0.113.1}")), prune=True)
    admin.apply([], prune=True)
    assert kinds(admin) == before


def test_a_ban_does_not_wait_for_a_trial_and_outlives_it(admin):
    admin.apply([block_list(range(2)).to_json()])
    tried = [*texts(gnp("ingress: [{action: Allow}]")), block_list(range(3)).to_json()]
    admin.apply(tried, confirm_within=600)
    assert not admin.apply(ban(3600)).confirm_within_ms
    for documents, within in (
        (texts(gnp("ingress: [{action: Deny}]")), 0),
        ([block_list(range(4)).to_json()], 0),
        (ban(7200), 60),
    ):
        with pytest.raises(TrialOpen):
            admin.apply(documents, confirm_within=within)
    admin.settle(keep=False)
    assert kinds(admin) == [("Ban", "b"), ("BlockList", "feed")]
    assert Document.from_json(admin.get("BlockList").objects[0].document) == block_list(range(2))


def test_the_commands(server, admin, tmp_path):
    def run(line, **options):
        return run_command(line, RIPSTOP_CONTROLLER=server.address, **options)

    def names():
        return [each.key.name for each in admin.get().objects]

    feed = tmp_path / "feed.txt"
    feed.write_text("198.51.100.0/24 ; x\n::2\n", encoding="utf-16")
    assert "created BlockList feed" in run(f"ban --list feed -f {feed}")
    assert "0 changed" in run("ban --list feed -f -", stdin="::2\n198.51.100.0/24")
    revision = admin.status().revision
    assert "<stdin>:2: 'oops'" in run("ban --list feed -f -", stdin="::3\noops", status=2)
    assert "no addresses" in run(f"ban --list feed -f {feed} -f -", stdin="", status=2)
    assert "is a file" in run(f"ban {feed}", status=2)
    assert "not a duration" in run("ban ::5 --for soon", status=2)
    session = {"SSH_CONNECTION": "203.0.113.9 5000 192.0.2.1 22"}
    assert "you are logged in" in run("ban 203.0.113.0/24 --force", status=2, **session)
    assert "it is in BlockList feed" in run("unban 198.51.100.7", status=2)
    assert "created Ban 0--5" in run("ban ::5 --dry-run")
    printed = run("ban 203.0.113.9 --reason scanner -o yaml")
    assert admin.status().revision == revision

    run("apply -f -", stdin=printed)
    run("ban 203.0.113.9 --for 1h --by robot")
    assert "203.0.113.9, until 20" in run("get bans") and "2 networks" in run("get blocklists")
    assert "stays banned" in run("unban 203.0.113.9 --by robot")
    assert names() == ["203.0.113.9", "feed"]
    run("unban 203.0.113.9")
    run("unban --list feed")
    run("unban 203.0.113.9 --missing-ok")
    assert names() == []


def test_bans_push_no_other_change_out_of_the_history(admin, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHANGES", 3)
    first, second = (admin.apply(texts(gnp("order: 1", name=name))).revision for name in "ab")
    banned = [
        admin.apply(texts(doc("Ban", f"b{n}", f"{{address: 203.0.113.{n}}}"))).revision
        for n in range(5)
    ]
    assert [entry.revision for entry in admin.history()] == [first, second, *banned[2:]]
    assert [each.key.name for each in admin.rollback(first).changes] == ["b"]
    admin.rollback(banned[1])
    assert [name for _, name in kinds(admin)] == ["b0", "b1", "a", "b"]
