"""The kernel refuses a whole ruleset whose chains call each other more than 15 deep."""

import random
from dataclasses import replace

import pytest

from ripstop.host.addresses import pack
from ripstop.host.interfaces import Bridge, HostInterfaces
from ripstop.host.settings import DataplaneSettings
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules.compiler import matches, walks
from ripstop.rules.optimiser import index, tiers
from tests.support import desired as say
from tests.support.random_rules import RandomState
from tests.support.wire import run


def with_every_feature(optimise=False):
    settings = DataplaneSettings(flow_log="all", ssh_ports=(22,), optimise=optimise)
    state = RandomState(random.Random(0), settings, policies=2)
    desired = state.desired
    desired.set_ipvs(["192.0.2.1"])
    desired.set_vxlan_peers(["192.0.2.9"])
    desired.set_interfaces(HostInterfaces({pack("192.0.2.1"): "eth0"}, {"docker0": Bridge.DOCKER}))
    ports = [{"first": 2 * n, "last": 2 * n} for n in range(100, 200)]
    ban = [say.rule("deny", src_nets=["10.9.0.66/32"]), say.rule("deny", "udp", dst_ports=ports)]
    say.set_policy(desired, "ban", ban, ban)
    tier = say.tier(["ban", *state.policies], ["ban", *state.policies])
    endpoint = pb.HostEndpoint(tiers=[tier], forward_tiers=[tier], generated=True)
    for place in ("eth0", "*", "192.0.2.1/32"):
        say.put_host_endpoint(desired, place, endpoint)
    say.set_workload(desired, 1, tier, profile_ids=[])
    container = replace(desired.workloads["cali1"], is_container=True)
    # So many names make the deepest tree of interfaces on iptables.
    for number in (1, *range(100, 130), 200, 2000):
        desired.set_workload(replace(container, interface=f"cali{number}"))
    return desired


@pytest.mark.parametrize("backend", ["nftables", "iptables-nft"])
def test_the_deepest_walk_fits(netns, start, monkeypatch):
    monkeypatch.setattr(matches, "MAX_INLINE_MATCHES", 0)
    assert start(with_every_feature()).commit() == {}


@pytest.mark.parametrize("backend", ["nftables"])
def test_the_deepest_walk_fits_in_parts_behind_a_search(netns, start, monkeypatch, caplog):
    monkeypatch.setattr(matches, "MAX_INLINE_MATCHES", 0)
    monkeypatch.setattr(walks, "MAX_UNDIVIDED", 0)
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    assert start(with_every_feature(optimise=True)).commit() == {}
    assert "nest too deeply" not in caplog.text and "-part-" in run("nft list chains")


@pytest.mark.parametrize("backend", ["nftables"])
def test_searches_that_nest_too_deeply_give_way_to_walks(netns, start, monkeypatch, caplog):
    def nested(self, name, *rest):
        target = chain(self, name, *rest)
        for number in range(16):
            call = index.Chain(self._stage, (index.rule(index.Jump(target)),))
            target = self._put(f"{name}-{number}", call)
        return target

    chain = index.Index.chain
    monkeypatch.setattr(index.Index, "chain", nested)
    monkeypatch.setattr(index, "MAX_LINEAR", 1)
    monkeypatch.setattr(tiers, "MIN_RULES", 4)
    firewall = start(RandomState(random.Random(0), policies=10).desired)
    assert firewall.commit() == {}
    firewall.settle()
    assert "nest too deeply" in caplog.text and "-walk-" not in run("nft list chains")
