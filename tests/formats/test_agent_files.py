"""The agent's files that 0.1.0 did not write. Never write them again once they are released."""

import shutil
from contextlib import closing
from pathlib import Path

from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.agent.encryption.keys import Keys
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.host.failsafes import Failsafe
from tests.support.updates import policy, rule

FILES = Path(__file__).parent


def test_the_sealed_state_opens_with_its_fallback(tmp_path):
    shutil.copy(FILES / "2/agent.db", tmp_path)
    with closing(SavedState(StateFolder(tmp_path, tmp_path))) as saved:
        assert (saved.faults, saved.is_protecting) == ([], True)
        assert (saved.position().cursor.revision, saved.position().trial.fallback.revision) == (
            5,
            4,
        )
        assert policy("p") in saved.messages()
        assert policy("p", [rule(udp=80, not_src_ip_set_ids=["s"])]) in saved.messages(
            fallback=True
        )


def test_the_state_of_version_1_gets_a_seal_and_a_second_copy(tmp_path):
    folder = StateFolder(tmp_path, tmp_path)
    shutil.copy(FILES / "1/agent.db", tmp_path)
    with closing(SavedState(folder)) as saved:
        before = saved.position(), saved.messages(), saved.messages(fallback=True)
    folder.copies[0].state.unlink()
    with closing(SavedState(folder)) as saved:
        assert (saved.position(), saved.messages(), saved.messages(fallback=True)) == before
    assert all(before)


def test_the_saved_settings_open():
    settings = StateFolder(FILES / "1", FILES / "1").read_settings().dataplane
    assert settings.failsafe_inbound == (Failsafe("tcp", 9100, "10.0.0.0/8"),)


def test_the_wireguard_keys_open():
    keys = Keys(FILES / "1/agent.keys", read_only=True).keep([1, 2])
    assert keys == {1: b"\x01" * 32, 2: b"\x02" * 32}


def test_the_claims_open_unless_they_are_damaged(tmp_path):
    [claim] = KeptClaims(FILES / "1/agent.claims").running(["lo"])
    assert (claim.addresses, claim.request.workload.labels) == (["10.9.0.1"], {"app": "web"})
    damaged = tmp_path / "agent.claims"
    damaged.write_bytes((FILES / "1/agent.claims").read_bytes().replace(b"web", b"wec"))
    assert KeptClaims(damaged).running(["lo"]) == []
