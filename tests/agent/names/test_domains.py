from dataclasses import replace
from itertools import product

import pytest

from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import DOMAIN, INTERNAL_ADDRESSES
from ripstop.rules.optimiser import search, tiers
from tests.support import updates
from tests.support.host import TIMEOUT, Flow, delivered, dropped, run, wait_for
from tests.support.name_host import LASTING, domains, egress, far, limited, pool, zone

pytestmark = pytest.mark.heavy


def started(host, *names, first=(), **settings):
    web = host.plumb("web", 1)
    host.picture = domains(*names), egress(*first), limited(web)
    host.start(*host.picture, **settings)
    return web


def test_a_lookup_opens_its_addresses_and_nothing_else(any_host):
    host = any_host
    web = started(host, "api.example", "*.wild.example", "www.example")
    stranger = host.plumb("stranger", 2)
    host.send(stranger.update(profile_ids=[], names_namespace="shop"))
    allowed = {"API.example": 1, "a.b.wild.example": 2, "www.example": 5}
    for version, (name, number) in product((4, 6), allowed.items()):
        address = far(number, version)
        assert host.is_closed(web, address)
        assert host.look_up(web, name, version, tcp=number == 2) == [address]
        assert host.is_open(web, address)
        assert host.is_closed(web, address, port=81)
        assert host.is_closed(stranger, address)
    for version, name in product((4, 6), ("wild.example", "other.example")):
        (address,) = host.look_up(web, name, version)
        assert host.is_closed(web, address)


@pytest.mark.parametrize("cutting", [False, True])
def test_an_address_expires_and_an_open_connection_outlives_it(any_host, cutting):
    host = any_host
    settings = {"dns_grace": 1, "cut_established": cutting, "check_interval": 0.2}
    web = started(host, "api.example", "*.wild.example", **settings)
    there = replace(host.outside, v4=far(1, 4), v6=far(1, 6))
    host.look_up(web, "api.example")
    with Flow(web, there, 80) as flow:
        unused = [host.look_up(web, "a.b.wild.example", version)[0] for version in (4, 6)]
        assert all(host.is_open(web, address) for address in unused)
        wait_for(lambda: all(host.is_closed(web, address) for address in unused))
        host.send(updates.change_ip_set("domains", [f"{DOMAIN}www.example"]))
        assert delivered(flow.server, flow.client.getsockname(), flow.client, TIMEOUT)
        assert flow.flows()
        host.send(updates.change_ip_set("domains", removed=[f"{DOMAIN}api.example"]))
        assert flow.is_cut() if cutting else flow.flows()


def listing(host):
    return run("nft list ruleset" if host.backend == "nftables" else "ipset save")


def test_no_verdict_is_remembered_in_a_searched_tier(host, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNCACHED", 0)
    others = [updates.rule("deny", udp=1000 + 2 * number) for number in range(tiers.MIN_RULES)]
    last = updates.rule("deny", udp=80)
    web = host.plumb("web", 1)
    rules = [*others, updates.rule(udp=80, dst_ip_set_ids=["domains"]), last]
    host.start(domains("api.example"), updates.policy("out", [], rules), limited(web), dns_grace=1)
    assert "-flows-" in run("nft list ruleset")
    for version in (4, 6):
        assert host.is_closed(web, far(1, version))
        host.look_up(web, "api.example", version)
        assert host.is_open(web, far(1, version))
    wait_for(lambda: all(host.is_closed(web, far(1, version)) for version in (4, 6)), seconds=30)


def test_addresses_survive_restarts_changes_and_tampering(any_host):
    host = any_host
    web = started(host, "lasting.example", "api.example", check_interval=0.1)
    for version in (4, 6):
        host.look_up(web, "lasting.example", version)
    host.stop()
    assert all(host.is_open(web, address) for address in LASTING.values())
    host.start(*host.picture, check_interval=0.1)
    host.send(updates.change_ip_set("domains", [f"{DOMAIN}www.example"], [f"{DOMAIN}api.example"]))
    assert all(host.is_open(web, address) for address in LASTING.values())
    assert not host.dataplane.health.repairs

    run("nft flush ruleset" if host.backend == "nftables" else "ipset flush")
    wait_for(lambda: host.dataplane.health.repairs and host.is_closed(web, far(1, 4)))
    assert all(host.is_open(web, address) for address in LASTING.values())

    host.send(domains("api.example"))
    assert all(host.is_closed(web, address) for address in LASTING.values())
    host.send(domains())
    wait_for(lambda: "timed" not in listing(host))


def test_a_set_may_mix_networks_and_domains_and_only_allows_by_name(host):
    web = host.plumb("web", 1)
    deny = updates.rule("deny", udp=81, dst_ip_set_ids=["domains"])
    mixed = domains("api.example", members=["198.18.7.0/24"])
    host.start(mixed, egress(deny, updates.rule(udp=81)), limited(web))
    (address,) = host.look_up(web, "api.example")
    assert host.is_open(web, address)
    assert host.is_open(web, "198.18.7.7")
    assert host.is_open(web, address, port=81)
    assert host.is_closed(web, "198.18.7.7", port=81)


def test_a_lookup_counts_for_each_rule_on_the_host_that_names_its_domain(host):
    web = started(host, "api.example")
    idle, job = host.plumb("idle", 2), host.plumb("job", 3)
    host.send(
        idle.update(profile_ids=[], names_namespace="shop"),
        updates.ip_set("others", [f"{DOMAIN}other.example"]),
        updates.policy("jobs", outbound=[updates.rule(udp=80, dst_ip_set_ids=["others"])]),
        job.update(tiers=[updates.tier(egress=["jobs"])], profile_ids=[]),
    )
    (api,), (other,) = host.look_up(idle, "api.example"), host.look_up(web, "other.example")
    for peer, allowed in (web, api), (job, other), (idle, None):
        for address in api, other:
            assert (host.is_open if address == allowed else host.is_closed)(peer, address)


def test_a_name_never_opens_a_workload_a_host_or_a_link_local_address(any_host):
    host = any_host
    web, db = started(host, "*.example"), host.plumb("db", 2)
    remote, in_pool, peer, later = far(21, 4), "198.19.0.1", far(22, 4), far(23, 4)
    host.send(
        db.update(),
        updates.ip_set(INTERNAL_ADDRESSES, [db.v4, db.v6, remote]),
        pool("198.19.0.0/16"),
        pb.ToDataplane(host_update={"hostname": "peer", "ipv4_addr": peer}),
    )
    host.outside.run("ip address add 169.254.7.7 dev lo")
    run("ip route add 169.254.7.7 via 192.0.2.2")
    outside = [remote, in_pool, peer, "169.254.7.7"]
    own = [db.v4, db.v6, host.itself.v4, host.itself.v6]
    host.server.publish(zone(sly=[*outside, *own, later]))
    assert len(host.look_up(web, "sly.example", 4) + host.look_up(web, "sly.example", 6)) == 9
    assert host.is_open(web, later)
    assert all(host.is_closed(web, address) for address in outside)
    assert all(dropped(web, end, version=v) for end, v in product((db, host.itself), (4, 6)))

    host.send(updates.change_ip_set(INTERNAL_ADDRESSES, [later]))
    assert host.is_closed(web, later)
