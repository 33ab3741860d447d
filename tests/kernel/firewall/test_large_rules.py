"""Every list in a rule at large sizes, against a plain evaluator; and what the kernel refuses."""

import random

import pytest

from ripstop.kernel.firewall import firewall as firewall_module
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import DOMAIN
from ripstop.rules.compiler import matches
from ripstop.rules.dns import learned_set
from ripstop.rules.optimiser import search, tiers
from tests.kernel.firewall.test_random_policies import check_rounds
from tests.support import desired as say
from tests.support.random_rules import RandomState
from tests.support.wire import UDP, Packet

LISTS = [
    no + template.format(side)
    for template in ("{}_ports", "{}_nets", "{}_ip_set_ids", "{}_named_port_ip_set_ids")
    for side in ("src", "dst")
    for no in ("", "not_")
]
ENDS = {"src": "10.9.0.1", "dst": "10.0.0.1"}
PORTS = {"src": 40_000, "dst": 50_000}


class LargeRule(RandomState):
    """One rule whose lists have the given sizes. It matches the packet from and to `ENDS`, unless
    a list is `spoilt`, which one entry at a random place decides."""

    def __init__(self, random, sizes):
        super().__init__(random, policies=2)
        self._sizes = sizes
        for side, address in ENDS.items():
            self._put_set(f"ports-{side}", f"{address},udp:{PORTS[side]}")
            self._put_set(f"only-{side}", address)
        for number in range(max(size for name, size in sizes.items() if "ids" in name)):
            self._put_set(f"ports-other{number}", f"10.7.0.1,udp:{number + 1}")
            self._put_set(f"other{number}", "10.7.0.1", *["10.6.0.0/16"] * (number % 2))
            self._put_set(f"both{number}", *ENDS.values(), *["10.6.0.0/16"] * (number % 2))
        self.workloads[1] = {"tiers": [say.tier(["large"])], "profiles": []}
        say.set_workload(self.desired, 1, say.tier(["large"]), profile_ids=[])

    def _put_set(self, name, *members):
        self.sets[name] = set(members)
        say.set_members(self.desired, name, *members)

    def write(self, spoilt):
        fields = {name: self._list(name, name == spoilt) for name in self._sizes}
        rules = [say.rule(action, "udp", **fields) for action in ("log", "allow")]
        self.policies["large"] = pb.Policy(inbound_rules=rules)
        say.put_policy(self.desired, "large", self.policies["large"])

    def _list(self, name, is_spoilt):
        is_negated, numbers = name.startswith("not_"), range(self._sizes[name])
        side, _, kind = name.removeprefix("not_").partition("_")
        is_hit = is_negated == is_spoilt
        if kind == "ports":
            entries = [{"first": 3 * n, "last": 3 * n + n % 2} for n in numbers]
            hit = {"first": PORTS[side], "last": PORTS[side]}
            is_hit &= is_negated or side == "src"  # The other end's port is found by its name.
        elif kind == "nets":
            entries, hit = [f"11.{n >> 7}.{n % 128 * 2}.0/24" for n in numbers], ENDS[side]
        elif kind == "named_port_ip_set_ids":
            entries, hit = [f"ports-other{n}" for n in numbers], f"ports-{side}"
            is_hit &= is_negated or side == "dst"
        elif is_negated:
            entries, hit = [f"other{n}" for n in numbers], f"only-{side}"
        else:  # All of these must hold.
            entries, hit, is_hit = [f"both{n}" for n in numbers], "other0", is_spoilt
        if is_hit:
            entries.insert(self.random.randint(0, len(entries)), hit)
        return entries


def check(wire, firewall, state, spoilt):
    state.write(spoilt)
    assert firewall.commit() == {}
    probe = "eth0", Packet(*ENDS.values(), UDP, PORTS["dst"], PORTS["src"]), "cali1"
    assert bool(wire.forward(*probe)) == state.allows(*probe), spoilt
    return state.allows(*probe)


def test_every_list_of_a_rule_counts_at_any_size(wire, start, backend):
    chance = random.Random(backend)
    state = LargeRule(chance, {name: chance.choice([1, 5, 9, 17, 63, 70]) for name in LISTS})
    firewall = start(state.desired)
    assert check(wire, firewall, state, None)
    denied = [name for name in LISTS if not check(wire, firewall, state, name)]
    assert set(LISTS) - set(denied) == {"dst_ports", "src_named_port_ip_set_ids"}


def test_all_lists_are_very_long_at_once(wire, start):
    sizes = {name: 150 if "ids" in name else 1000 for name in LISTS}
    state = LargeRule(random.Random(1), sizes)
    firewall = start(state.desired)
    assert check(wire, firewall, state, None)
    assert not check(wire, firewall, state, "not_dst_ports")


@pytest.mark.parametrize("count", [63, 1000])
def test_many_excluded_ports(wire, desired, firewall, count):
    ports = [{"first": 2 * n, "last": 2 * n} for n in range(1, count + 1)]
    say.set_policy(desired, "most", [say.rule("allow", "udp", not_dst_ports=ports)])
    say.set_workload(desired, 1, say.tier(["most"]))
    assert firewall.commit() == {}
    for ends in ("10.9.0.1", "10.0.0.1"), ("fd09::1", "fd00::1"):
        for port in (1, 2, 3, 64, 2 * count - 1, 2 * count, 2 * count + 2):
            is_allowed = port % 2 == 1 or port > 2 * count
            assert bool(wire.forward("eth0", Packet(*ends, UDP, port), "cali1")) == is_allowed


def test_many_domains_and_ports(wire, desired, firewall):
    say.set_members(desired, "sites", *(f"{DOMAIN}site{n}.example" for n in range(150)))
    ports = [{"first": 2 * n, "last": 2 * n} for n in range(1, 200)]
    allowed = say.rule("allow", "udp", dst_ip_set_ids=["sites"], dst_ports=ports)
    say.set_policy(desired, "out", egress=[allowed])
    say.set_workload(desired, 1, say.tier(egress=["out"]))
    assert firewall.commit() == {}
    firewall.expiring(4).hold(learned_set("site77.example"), [bytes([10, 9, 0, 1])], 600)
    probes = [("10.9.0.1", 80), ("10.9.0.1", 81), ("10.9.0.2", 80)]
    passed = [
        p for p in probes if wire.forward("cali1", Packet("10.0.0.1", p[0], UDP, p[1]), "eth0")
    ]
    assert passed == probes[:1]


def test_random_policies_with_most_rules_taken_for_large(wire, start, backend, monkeypatch):
    monkeypatch.setattr(matches, "MAX_INLINE_PORTS", 1)
    monkeypatch.setattr(matches, "MAX_INLINE_MATCHES", 2)
    monkeypatch.setattr(matches, "MAX_INLINE_COMBINATIONS", 1)
    monkeypatch.setattr(tiers, "MIN_RULES", 4)
    monkeypatch.setattr(search, "MAX_UNCACHED", 0)
    check_rounds(wire, start, backend, RandomState(random.Random(f"large {backend}"), policies=10))


@pytest.mark.parametrize("backend", ["nftables", "iptables-nft"])
def test_a_policy_that_the_kernel_refuses_holds_up_no_other(wire, desired, firewall, monkeypatch):
    def reaches(number):
        return bool(wire.forward("eth0", Packet("10.9.0.1", f"10.0.0.{number}"), f"cali{number}"))

    monkeypatch.setattr(matches, "MAX_INLINE_MATCHES", 1000)  # Too long a rule for the kernel.
    monkeypatch.setattr(firewall_module, "_RETRY_REFUSED_SECONDS", 0)
    for number in range(130):
        say.set_members(desired, f"set{number}")
    for number in (1, 2, 3):
        say.set_policy(desired, f"p{number}", [say.rule()])
        say.set_workload(desired, number, say.tier([f"p{number}"]))
    firewall.commit()
    too_long = say.rule(not_src_ip_set_ids=[f"set{number}" for number in range(130)])
    say.set_policy(desired, "p1", [too_long])
    say.set_policy(desired, "p2", [say.rule("deny")])
    closed = firewall.commit()
    assert list(closed) == ["cali1"] and "p1: the kernel refuses it" in closed["cali1"]
    assert [reaches(number) for number in (1, 2, 3)] == [False, False, True]

    monkeypatch.setattr(matches, "MAX_INLINE_MATCHES", 12)
    firewall.repair()
    assert firewall.commit() == {} and reaches(1)
