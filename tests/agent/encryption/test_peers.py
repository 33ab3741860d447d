"""What the device is told about its peers, and what becomes of the host's own keys."""

import stat
import time

import pytest

from ripstop.agent.encryption.keys import Keys, public_key
from ripstop.host.encryption import WIREGUARD_PORT
from ripstop.kernel.wireguard import Endpoint
from ripstop.plumbing.files import write_checksummed
from tests.support.wireguard import StandIn, member, phase

OLD, NEW = b"o" * 32, b"n" * 32
PRIVATE, PUBLIC = "172.16.0.2", "203.0.113.1"


@pytest.fixture
def device(host, monkeypatch):
    made = StandIn(monkeypatch, host.outside)
    behind_nat = member("far", PRIVATE, keys={1: OLD}, seen_from=PUBLIC)
    host.start(phase(1), behind_nat, node="here", addresses=(host.itself.v4,))
    return made


def test_a_peer_is_looked_for_at_its_nat_too_and_then_followed(host, device, monkeypatch):
    def endpoints_over(seconds):
        found = set()
        for _ in range(seconds // 8):
            now[0] += 8
            host.send(check=True)
            found.add(device.state.peers[OLD].endpoint)
        return found

    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    both = {Endpoint(address, WIREGUARD_PORT) for address in (PRIVATE, PUBLIC)}
    assert endpoints_over(16) == both and host.engine.encryption.report().unreached == ["far"]
    device.hear(OLD, mapped := Endpoint(PUBLIC, 40000))
    assert endpoints_over(160) == {mapped} and not host.engine.encryption.report().unreached
    assert endpoints_over(64) >= both and host.engine.encryption.report().unreached == ["far"]


@pytest.mark.parametrize("is_first", [True, False])
def test_a_peers_addresses_move_when_its_new_key_is_heard(host, device, is_first):
    device.hear(OLD, mapped := Endpoint(PUBLIC, 40000))
    first_key = public_key(device.state.private_key)
    host.send(phase(1, 2), member("far", PRIVATE, keys={1: OLD, 2: NEW}))
    keys = [each.key for each in host.engine.encryption.report().keys]
    assert keys[0] == first_key == public_key(device.state.private_key) != keys[1]
    if is_first:
        host.send(phase(2, 1))
        assert device.state.peers[NEW].endpoint == mapped and device.state.peers[NEW].keepalive
    assert (device.allowed(OLD), device.allowed(NEW)) == ({f"{PRIVATE}/32"}, set())
    device.hear(NEW, mapped)
    host.send(check=not is_first)
    assert (device.allowed(OLD), device.allowed(NEW)) == (set(), {f"{PRIVATE}/32"})
    host.send(phase(2))
    assert (list(device.state.peers), public_key(device.state.private_key)) == ([NEW], keys[1])


def test_a_revoked_host_is_no_peer_and_an_address_of_two_hosts_is_nobodys(host, device):
    shared = {"declared_addrs": ["192.0.2.100"]}
    host.send(member("far", PRIVATE, keys={1: OLD}, **shared))
    assert device.allowed(OLD) == {f"{PRIVATE}/32", "192.0.2.100/32"}
    host.send(member("other", "192.0.2.3", keys={1: NEW}, **shared))
    assert (device.allowed(OLD), device.allowed(NEW)) == ({f"{PRIVATE}/32"}, {"192.0.2.3/32"})
    host.send(member("far", PRIVATE, is_revoked=True, **shared))
    assert list(device.state.peers) == [NEW] and "192.0.2.100/32" in device.allowed(NEW)
    assert f"{PRIVATE}/32" in map(str, host.engine.kernel.rules.encryption.hosts)


def test_keys_last_as_long_as_their_generation(tmp_path):
    path = tmp_path / "agent.keys"
    first = Keys(path).keep([1])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    both = Keys(path).keep([1, 2])
    assert both[1] == first[1] != both[2]
    assert Keys(path, read_only=True).keep([2, 3]) == {2: both[2]} == Keys(path).keep([2])
    assert first[1].hex() not in path.read_text()
    Keys(path).keep([])
    assert not path.exists()


def test_damaged_keys_are_replaced_and_those_of_a_later_release_are_not(tmp_path):
    path = tmp_path / "agent.keys"
    first = Keys(path).keep([1])
    path.write_bytes(path.read_bytes()[:-3])
    assert first != Keys(path).keep([1]) == Keys(path).keep([1])
    write_checksummed(path, b'{"version": 2}')
    with pytest.raises(OSError, match="is from a later release"):
        Keys(path).keep([1])
    assert path.read_bytes().endswith(b'{"version": 2}')
