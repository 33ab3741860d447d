"""The two copies of the saved state, under damage."""

import random
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_file import fold
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.database import DatabaseError
from ripstop.host.failsafes import Failsafe
from ripstop.host.protection import failsafes_only, held_items, hold
from ripstop.host.settings import DataplaneSettings
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.saved_pb2 import Position
from tests.support.updates import change_ip_set, host_endpoint, ip_set, policy, rule, tier

SHARE = [
    ip_set("s", ["10.0.0.0/8"]),
    change_ip_set("s", ["192.0.2.0/24"], ["10.0.0.0/8"]),
    policy("p", [rule(udp=80, not_src_ip_set_ids=["s"])]),
    host_endpoint("h", "eth0", tiers=[tier(ingress=["p"])]),
]


def at(revision):
    return Position(cursor={"revision": revision})


def read(folder, **options):
    with closing(SavedState(folder, **options)) as saved:
        return saved.position(), saved.messages()


@pytest.fixture
def folder(tmp_path):
    folder = StateFolder(tmp_path, tmp_path)
    with closing(SavedState(folder)) as saved:
        saved.save(SHARE, at(1), replace=True)
    return folder


@pytest.mark.parametrize("which", [0, 1])
def test_no_flipped_bit_in_one_copy_changes_what_is_restored(folder, which):
    files = {copy.state: copy.state.read_bytes() for copy in folder.copies}
    path = folder.copies[which].state
    used = [index for index, byte in enumerate(files[path]) if byte]
    rng = random.Random(which)
    for number, index in enumerate(rng.sample(used, 300)):
        for leftover in folder.data.glob("*.db*"):
            leftover.unlink()
        for each, content in files.items():
            each.write_bytes(content)
        damaged = bytearray(files[path])
        damaged[index] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        assert read(folder, read_only=True) == (at(1), SHARE), index
        if number % 10 == 0:
            with suppress(DatabaseError):  # It may now look like another program's file.
                assert read(folder) == (at(1), SHARE), index


def test_a_copy_that_lost_its_log_does_not_bring_back_older_rules(folder):
    first = folder.copies[0].state
    older = first.read_bytes()
    with closing(SavedState(folder)) as saved:
        saved.save([policy("p")], at(2))
    first.write_bytes(older)
    assert read(folder)[0] == at(2)
    folder.copies[1].state.unlink()
    assert read(folder)[0] == at(2), "the first was made again"


def test_what_the_release_before_wrote_after_a_rollback_counts(folder):
    with closing(sqlite3.connect(folder.copies[0].state)) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("UPDATE position SET value = ?", (at(7).SerializeToString(),))
    assert read(folder)[0] == at(7)
    folder.copies[0].state.unlink()
    assert read(folder)[0] == at(7)


@pytest.mark.parametrize("was_protected", [True, False])
def test_without_state_only_a_protected_host_closes(folder, was_protected):
    with closing(SavedState(folder)) as saved:
        saved.save(SHARE if was_protected else SHARE[:-1], at(2), replace=True)
    for copy in folder.copies:
        copy.state.unlink()
    for _ in range(2):
        assert read(folder) == (None, failsafes_only() if was_protected else [])


def test_the_settings_come_from_either_copy(folder):
    settings = DataplaneSettings(failsafe_inbound=(Failsafe("tcp", 23, "10.0.0.0/8"),), audit=True)
    folder.write_settings(settings)
    first = folder.copies[0].settings
    first.write_text(first.read_text().replace("23,", "24,"))
    assert folder.read_settings().dataplane == settings


def test_held_items_refer_only_to_each_other():
    held = hold([*SHARE, policy("of-a-workload"), ip_set("other", [])])
    assert held_items(held + SHARE) == held
    assert fold(held) == [
        ip_set("held:s", ["192.0.2.0/24"]),
        policy("held:p", [rule(udp=80, not_src_ip_set_ids=["held:s"])]),
        host_endpoint("held:h", "eth0", tiers=[tier(ingress=["held:p"])]),
    ]


def test_a_mark_outside_the_folders_outlives_them(tmp_path):
    (data := tmp_path / "data").mkdir()
    folder = StateFolder(data, data, tmp_path / "protected")
    saved = SavedState(folder)
    saved.save(failsafes_only(), Position(), replace=True)
    saved.close()
    shutil.rmtree(data)
    assert folder.exists() and SavedState(folder, read_only=True).is_lost
    assert folder.forget() == [tmp_path / "protected"]
    assert not folder.exists()


def test_the_package_stays_on_a_host_that_has_only_a_one_line_deny_or_a_ban(tmp_path):
    prerm = (Path(__file__).parents[3] / "packaging/debian/prerm").read_text()
    guard = prerm[: prerm.index("services=")].replace("/var/lib/ripstop", str(tmp_path))

    def is_refused():
        done = subprocess.run(["sh", "-c", guard, "prerm", "remove"], capture_output=True)
        return done.returncode == 1 and b"Nothing was removed" in done.stderr

    def host(name):
        tiers = [tier("ripstop-rules", [f"ripstop-rules.{name}"], default_action="Pass")]
        return host_endpoint("h", "*", tiers=tiers, profile_ids=["projectcalico-default-allow"])

    folder = StateFolder(tmp_path, tmp_path)
    steps = (
        (host("deny-25"), True),
        (host("allow-80"), False),
        (ip_set("ban:Ban/b", ["203.0.113.9"]), True),
        (ToDataplane(ipset_remove={"id": "ban:Ban/b"}), False),
        (ip_set("ban:BlockList/l", ["203.0.113.0/24"]), True),
    )
    for revision, (update, refused) in enumerate(steps, 1):
        with closing(SavedState(folder)) as saved:
            saved.save([update], at(revision), replace=revision == 1)
        assert (is_refused(), folder.is_marked_protected()) == (refused, False), update
    read(folder)
    assert is_refused() and folder.denies in folder.forget()
