"""The phases, with a real controller. The test plays the hosts, so that it can hold one back."""

import asyncio
import json
import os
import random
import time

import pytest

from ripstop import rpc
from ripstop.controller import encryption
from ripstop.controller.nodes import Nodes
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.host.encryption import MemberUpdate, Phase
from ripstop.host.updates import decode
from ripstop.manifests import to_yaml
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.messages.hosts_pb2 import AnnounceRequest
from ripstop.messages.trust_pb2 import CredentialRecord
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import ControllerThread, eventually
from tests.support.documents import manifest
from tests.support.etcd import Etcd
from tests.support.host import run
from tests.support.secure import run_command

LOOK_SECONDS = 0.01


class Host:
    def __init__(self, feed, name):
        self._feed, self.name = feed, name
        self.phase, self.members, self.keys = Phase(), {}, {}
        self.says = {}
        """What it reports instead of the usual; None for nothing, as an old agent."""

    def turn(self):
        answer = self._feed.poll(PollRequest(node=self.name, snapshot=True))
        self.members = {}
        for update in decode(map(ToDataplane.FromString, answer.updates), ()):
            if isinstance(update, Phase):
                self.phase = update
            elif isinstance(update, MemberUpdate):
                self.members[update.name] = update.member
        self.keys = {each: self.keys.get(each) or os.urandom(32) for each in self.phase.generations}
        keys = [{"generation": each, "key": key} for each, key in self.keys.items()]
        usual = {"step": self.phase.step, "sends": self.phase.sends, "keys": keys}
        usual["is_required"] = self.phase.is_required
        facts = {} if self.says is None else {"encryption": usual | self.says}
        self._feed.report(NodeReport(node=self.name, applied=answer.cursor, facts=facts))

    def understands(self, other):
        """It accepts what the other sends, and knows the key that the other sends with."""
        sends = other.phase.sends
        is_known = not sends or (sends, other.keys[sends]) in self.members[other.name].keys
        return sends in self.phase.accepts and is_known


class Site:
    def __init__(self, server, feed, silent):
        self.server, self.silent = server, silent
        self.hosts = self.a, self.b, self.c = [Host(feed, name) for name in "abc"]
        self.announce()

    def announce(self):
        with rpc.get_proxy(HostsProtocol, self.server.address) as proxy:
            for number, host in enumerate(self.hosts, 1):
                proxy.announce(AnnounceRequest(node=host.name, ipv4_address=f"192.0.2.{number}"))

    def ask(self, line, status=0, **more):
        return run_command(line, status=status, RIPSTOP_CONTROLLER=self.server.address, **more)

    def begin(self, line):
        self.ask(f"encryption {line} --timeout 1ms", status=1)

    def put_credentials(self, name, **fields):
        record = CredentialRecord(role="node", name=name, **fields).SerializeToString()
        write = self.server.controller.replica.write(
            lambda txn: txn.changes.update({f"credentials/node/{name}": record})
        )
        asyncio.run_coroutine_threadsafe(write, self.server._loop).result()

    def state(self):
        return json.loads(self.ask("status --json"))["encryption"]

    def turn(self):
        for host in self.hosts:
            if host.name not in self.silent:
                host.turn()

    def reach(self, state, *waiting):
        def is_there():
            self.turn()
            found = self.state()
            reasons = [f"{each['host']}: {each['reason']}" for each in found["waiting"]]
            return (found["state"], reasons) == (state, list(waiting))

        eventually(is_there, 30)

    def stay(self, state, *waiting):
        self.reach(state, *waiting)
        phases = [host.phase for host in self.hosts]
        for _ in range(3):
            time.sleep(2 * LOOK_SECONDS)
            self.turn()
        assert [host.phase for host in self.hosts] == phases


@pytest.fixture
def site(server, monkeypatch):
    silent = set()
    monkeypatch.setattr(encryption, "LOOK_SECONDS", LOOK_SECONDS)
    monkeypatch.setattr(Nodes, "is_live", lambda _, name: name not in silent)
    with rpc.get_proxy(FeedProtocol, server.address) as feed:
        yield Site(server, feed, silent)


@pytest.fixture
def encrypted(site):
    site.begin("on")
    site.reach("on")
    return site


@pytest.mark.parametrize("seed", range(2))
def test_whatever_one_host_sends_another_accepts(site, admin, seed):
    chance, wanted, seen = random.Random(seed), "off", set()
    for _ in range(150):
        if chance.random() < 0.06:
            action = chance.choice(("on", "on", "off", *["rotate"] * 2 * (wanted == "on")))
            admin.encrypt(action)
            wanted = "off" if action == "off" else "on"
        chance.choice(site.hosts).turn()
        time.sleep(LOOK_SECONDS / 2)
        assert all(one.understands(other) for one in site.hosts for other in site.hosts)
        seen |= {host.phase.step for host in site.hosts}
    site.reach(wanted)
    assert len(seen) > 2
    assert {host.phase.is_required for host in site.hosts} == {wanted == "on"}


def test_a_rotation_replaces_every_key_and_off_forgets_them(encrypted):
    site, before = encrypted, {*encrypted.a.members["b"].keys}
    site.begin("rotate")
    site.reach("on")
    # The old key is withdrawn only after its host has reported the last phase.
    for host in site.hosts:
        own = (*host.keys.items(),)
        eventually(lambda h=host, own=own: site.turn() or site.a.members[h.name].keys == own)
    assert len(site.b.keys) == 1
    assert not before & {*site.b.keys.items()}
    assert "the keys are from" in site.ask("encryption status")
    site.begin("off")
    site.reach("off")
    eventually(lambda: site.server.controller.replica.get("wireguard/a") is None)
    assert not site.a.members and "encryption" not in site.ask("status")
    assert "encryption is off, so there are no keys" in site.ask("encryption rotate", 2)
    assert all(f"encryption {each}" in site.ask("history") for each in ("on", "rotate", "off"))


def test_keys_rotate_by_themselves(encrypted, monkeypatch):
    assert "keys last at least 60 s" in encrypted.ask("encryption on --rotate-every 5s", 2)
    encrypted.ask("encryption on --rotate-every 1h")
    encrypted.stay("on")
    later = encryption.now_ms() + 3_600_000
    monkeypatch.setattr(encryption, "now_ms", lambda: later)
    eventually(lambda: encrypted.turn() or list(encrypted.a.keys) == [2])
    encrypted.stay("on")


@pytest.mark.parametrize(
    ("says", "reason"),
    [
        (None, "its agent is too old to encrypt; upgrade it"),
        ({"problem": "this kernel has no WireGuard", "keys": []}, "this kernel has no WireGuard"),
        ({"keys": [{"generation": 1, "key": b"short"}]}, "its key has yet to be published"),
    ],
)
def test_a_host_that_cannot_encrypt_holds_it_up_even_by_force(site, says, reason):
    site.b.says = says
    site.begin("on --force")
    site.stay("turning on", f"b: {reason}")
    assert site.a.phase.sends == 0
    told = site.ask("encryption status", 1)
    assert f"clear text still passes, and waits for:\n  b: {reason}\n" in told
    site.ask("encryption off --timeout 1ms", 1)
    site.reach("off")


def test_a_tunnel_that_does_not_work_holds_it_up(site):
    site.a.says = {"unreached": ["b"]}
    site.begin("on")
    site.stay("turning on", waiting := "a: it has no tunnel to b; is udp/7644 open?")
    site.begin("on --force")
    site.reach("on", waiting)
    assert "encryption is on, but:" in site.ask("encryption status", 1)


def test_a_connection_that_would_end_holds_it_up(site):
    site.a.says = {"unlisted_in_use": ["10.1.0.1"]}
    site.begin("on")
    reason = "connections with 10.1.0.1 would end; list that in its expectedIPs, or give --force"
    site.stay("turning on", f"a: the cluster's {reason}")
    site.begin("on --force")
    eventually(lambda: site.turn() or site.a.phase.is_required)


def test_so_does_one_that_a_host_passes_on_for_another_machine(site):
    site.a.says = {"routed_in_use": ["10.1.0.9"]}
    site.begin("on")
    reason = "10.1.0.9 and the cluster would end; give those another way, or give --force"
    site.stay("turning on", f"a: the connections that it passes on between {reason}")
    site.a.says = {"pooled_in_use": ["10.1.0.9"]}
    cure = "make the pool smaller, or give --force"
    site.stay("turning on", f"a: 10.1.0.9 would be cut off, being in a pool but on no host; {cure}")
    site.a.says = {}
    site.reach("on")


def test_forcing_past_a_connection_does_not_pass_over_a_missing_module(site):
    site.a.says = {"nat_in_use": ["b"], "problem": "no module"}
    site.begin("on --force")
    site.stay("turning on", "a: no module")


def test_a_connection_across_a_nat_holds_up_both_on_and_off(site):
    reason = "a: its connections with b cross a NAT, and would end; close them, or give --force"
    for change in ("on", "off"):
        site.a.says = {"nat_in_use": ["b"]}
        site.begin(change)
        site.stay(f"turning {change}", reason)
        assert bool(site.a.phase.sends) == (change == "off")
        site.begin(f"{change} --force")
        site.reach(change)


@pytest.mark.parametrize(("change", "meanwhile"), [("rotate", "rotating"), ("off", "turning off")])
def test_a_silent_host_is_waited_for_unless_forced_and_then_catches_up(
    encrypted, change, meanwhile
):
    site, end = encrypted, "off" if change == "off" else "on"
    site.silent.add("c")
    site.begin(change)
    site.stay(meanwhile, "c: it is silent")
    assert site.c.understands(site.a) and site.a.understands(site.c)
    site.begin(f"{change} --force")
    site.reach(end, "c: it is silent")
    site.silent.clear()
    site.reach(end)
    assert site.c.understands(site.a) and site.a.understands(site.c)


def test_a_host_cannot_take_anothers_key_and_a_revoked_one_loses_its_own(encrypted):
    site = encrypted
    site.a.keys = dict(site.b.keys)
    site.turn()
    eventually(lambda: "it has the key of b" in site.ask("status"))
    site.turn()
    assert site.c.members["a"].keys != site.c.members["b"].keys == (*site.b.keys.items(),)
    site.put_credentials("a", revoked_ms=1)
    site.c.turn()
    assert site.c.members["a"][:4] == (("192.0.2.1",), (), "", ())
    site.silent.add("a")
    site.begin("rotate")
    site.reach("on")


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_revoked_hosts_key_does_not_come_back_with_its_name(encrypted, is_removed):
    site, [old] = encrypted, encrypted.a.keys.values()
    site.put_credentials("a", revoked_ms=1)
    eventually(lambda: site.server.controller._encryption._hosts["a"].host.withdrawn_keys)
    if is_removed:
        site.silent.add("a")
        site.ask("remove-host a")
        site.silent.clear()
    site.put_credentials("a")
    time.sleep(5 * LOOK_SECONDS)
    site.announce()
    site.stay("on", "a: its key has yet to be published")
    assert not site.b.members["a"].keys and site.a.members["a"].withdrawn_keys == {old}
    site.a.keys.clear()
    site.reach("on")
    assert site.b.understands(site.a)


def test_no_phase_begins_during_a_trial(site):
    tier = to_yaml([manifest("Tier", "t", {"order": 1})])
    site.ask("apply -f - --confirm-within 10m", stdin=tier)
    site.begin("on")
    site.stay("turning on", "None: a trial is open; confirm it, or let it end")
    site.ask("confirm")
    site.reach("on")


def test_a_new_controller_takes_up_the_keys_with_no_clear_text_between(encrypted, tmp_path):
    (tmp_path / "new").mkdir()
    with (
        ControllerThread(tmp_path / "new") as new,
        rpc.get_proxy(FeedProtocol, new.address) as feed,
    ):
        site = Site(new, feed, set())
        for host, before in zip(site.hosts, encrypted.hosts, strict=True):
            host.phase, host.keys = before.phase, before.keys
        site.turn()
        assert "as an earlier controller told it" in site.ask("encryption status", 1)
        site.begin("on")
        site.turn()
        assert all(one.phase.is_required and one.understands(site.a) for one in site.hosts)
        assert site.a.keys == encrypted.a.keys


def test_explain_knows_what_the_tunnel_does_not_carry(encrypted):
    site = encrypted
    assert "only WireGuard may carry this" in site.ask("explain host:a host:b tcp/80")
    site.b.says = {"unreached": ["a"], "clear_ports": [7643]}
    site.turn()
    assert "b has no tunnel to a" in site.ask("explain host:a host:b tcp/80", 1)
    assert "WireGuard" not in site.ask("explain host:a host:b tcp/7643")
    assert "WireGuard" not in site.ask("explain 203.0.113.9 host:b tcp/80")


@pytest.mark.heavy
@pytest.mark.parametrize(("address", "ports"), [("127.0.0.1", []), ("192.0.2.1", [2379, 2380])])
def test_an_etcd_between_hosts_stays_outside_the_tunnel(netns, tmp_path, address, ports):
    def ask(line, status=0):
        return run_command(f"encryption {line}", status=status, RIPSTOP_CONTROLLER=server.address)

    run("ip address add 192.0.2.1 dev lo")
    with (
        Etcd(tmp_path, host=address) as etcd,
        ControllerThread(tmp_path, lambda: EtcdStore(etcd.urls, "/r", patience=60)) as server,
        rpc.get_proxy(FeedProtocol, server.address) as feed,
    ):
        if ports:
            refusal = ask("on --force", status=2)
            assert "no TLS at http://192.0.2.1:2379, http://192.0.2.1:2380" in refusal
            assert ask("status") == "encryption is off\n"
            assert "leaves out etcd's TCP ports: 2379, 2380" in ask("on --allow-plain-etcd")
        assert json.loads(ask("on --json"))["etcd_ports"] == ports
        (newcomer := Host(feed, "new")).turn()
        assert newcomer.phase.store_ports == set(ports)
        assert json.loads(ask("off --json"))["etcd_ports"] == []


def test_a_move_to_etcd_takes_the_phases_and_without_tls_a_word(encrypted, monkeypatch):
    async def urls(_):
        return {"http://192.0.2.1:2379"}

    site = encrypted
    site.silent.add("b")
    monkeypatch.setattr(SqliteStore, "urls", urls)
    monkeypatch.setattr(site.server.controller._encryption._store_links, "_next_read", 0)
    eventually(lambda: "etcd has no TLS" in site.ask("status"))
    site.turn()
    assert not site.a.phase.next_store_ports and "no TLS" in site.ask("encryption status", 1)
    site.begin("on --allow-plain-etcd")
    site.stay("rotating", "b: it is silent")
    assert (site.a.phase.next_store_ports, site.a.phase.store_ports) == ({2379}, set())
    site.silent.clear()
    site.reach("on")
    assert (site.b.phase.next_store_ports, site.b.phase.store_ports) == (set(), {2379})
