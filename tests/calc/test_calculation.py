import random

import pytest

from ripstop.calc import ip_sets, shares
from ripstop.calc.calculation import Calculation
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.support.documents import allow, manifest, objects, workload
from tests.support.random_cluster import random_cluster, random_edit
from tests.support.shares import Picture

WEB = workload("web", "a", "10.0.0.1", app="web")
DB = workload("db", "b", "10.0.0.2", app="db")
WEB_TO_DB = allow("web-to-db", "web", "db")


def calculated(state):
    calculation = Calculation()
    calculation.apply(1, state)
    for host in "abc":
        calculation.work_out(host)
    return calculation


def picture(calculation, host):
    calculation.work_out(host)
    return Picture(calculation.shares.snapshot(host))


def news(calculation, host, since):
    return [ToDataplane.FromString(u) for u in calculation.shares.updates_since(host, since)]


def deletion(*manifests):
    return dict.fromkeys(objects(*manifests))


def test_a_host_gets_only_what_its_endpoints_need():
    calculation = calculated(objects(WEB, DB, WEB_TO_DB))
    assert picture(calculation, "a").names("policy") == []
    assert picture(calculation, "a").members() == []
    assert picture(calculation, "b").names("policy") == ["web-to-db"]
    assert picture(calculation, "b").members() == ["10.0.0.1/32"]
    assert picture(calculation, "stranger").items == {}


def test_a_new_peer_is_one_delta_and_touches_no_other_host():
    calculation = calculated(objects(WEB, DB, WEB_TO_DB))
    calculation.shares.take_touched()
    calculation.apply(2, objects(workload("web2", "c", "10.0.0.3", app="web")))
    assert calculation.shares.take_touched() == {"b", "c"}
    (update,) = news(calculation, "b", 1)
    assert update.ipset_delta_update.added_members == ["10.0.0.3/32"]


def test_a_burst_coalesces_and_is_encoded_once_for_all_hosts():
    other_db = workload("db2", "c", "10.0.0.9", app="db")
    calculation = calculated(objects(WEB, DB, other_db, WEB_TO_DB))
    for revision in range(2, 50):
        calculation.apply(revision, objects(workload("web", "a", f"10.0.1.{revision}", app="web")))
    (for_b,), (for_c,) = (calculation.shares.updates_since(host, 1) for host in "bc")
    assert for_b is for_c
    delta = ToDataplane.FromString(for_b).ipset_delta_update
    assert (delta.added_members, delta.removed_members) == (["10.0.1.49/32"], ["10.0.0.1/32"])


def test_new_rules_leave_the_endpoints_alone():
    calculation = calculated(objects(WEB, DB, WEB_TO_DB))
    calculation.apply(2, objects(allow("web-to-db", "api", "db")))
    kinds = [update.WhichOneof("payload") for update in news(calculation, "b", 1)]
    assert kinds == ["ipset_update", "policy_update", "ipset_remove"]


def test_replicas_share_one_list_of_policies():
    replicas = [workload(f"db{n}", "b", f"10.0.1.{n}", app="db") for n in range(9)]
    policies = [allow(f"p{n}", "web", "db") for n in range(5)]
    calculation = calculated(objects(*replicas, *policies))
    assert len(calculation._endpoints._sorter._in_use) == 1
    calculation.apply(2, deletion(policies[0]))
    assert len(calculation._endpoints._sorter._in_use) == 1
    for update in picture(calculation, "b").of_kind("workload_endpoint"):
        (tier,) = update.endpoint.tiers
        assert [policy.name for policy in tier.ingress_policies] == ["p1", "p2", "p3", "p4"]


def test_an_address_stays_in_a_set_while_anything_brings_it():
    network = manifest("GlobalNetworkSet", "n", {"nets": ["10.0.0.1/32"]}, labels={"app": "web"})
    calculation = calculated(objects(WEB, DB, WEB_TO_DB, network))
    calculation.apply(2, deletion(WEB))
    assert news(calculation, "b", 1) == []
    calculation.apply(3, deletion(network))
    assert picture(calculation, "b").members() == []


def test_an_absent_profile_denies():
    lost = workload("web", "a", "10.0.0.1")
    lost["spec"]["profiles"] = ["gone"]
    (update,) = picture(calculated(objects(lost)), "a").of_kind("profile")
    rules = [*update.profile.inbound_rules, *update.profile.outbound_rules]
    assert [rule.action for rule in rules] == ["deny", "deny"]


def test_every_host_hears_of_pools():
    pool = manifest("IPPool", "main", {"cidr": "10.0.0.0/16", "natOutgoing": True})
    calculation = calculated(objects(pool))
    (update,) = picture(calculation, "any").of_kind("pool")
    assert (update.pool.cidr, update.pool.masquerade) == ("10.0.0.0/16", True)
    calculation.apply(2, deletion(pool))
    assert [update.pool_remove.id for update in news(calculation, "any", 1)] == ["main"]


def test_nothing_is_made_for_a_host_until_its_share_is_worked_out():
    calculation = Calculation()
    calculation.apply(1, objects(WEB, DB, WEB_TO_DB))
    calculation.apply(2, objects(workload("web2", "c", "10.0.0.3", app="web")))
    assert not calculation._sets._sets
    assert calculation.shares.last_change("b") == 2
    with pytest.raises(KeyError):
        calculation.shares.snapshot("b")
    assert picture(calculation, "b").members() == ["10.0.0.1/32", "10.0.0.3/32"]
    assert calculation.shares.updates_since("b", 1) is None
    assert news(calculation, "b", 2) == []


def test_a_share_forgets_only_what_its_host_has():
    calculation = calculated(objects(WEB, DB, WEB_TO_DB))
    for revision in (2, 3):
        calculation.apply(revision, objects(workload(f"w{revision}", "a", f"10.0.1.{revision}")))
    calculation.shares.forget_until("a", 2)
    assert calculation.shares.updates_since("a", 1) is None
    assert len(news(calculation, "a", 2)) == 1


@pytest.mark.parametrize("seed", range(8))
def test_hosts_that_lag_at_random_agree_with_a_recompute(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(shares, "_MAX_REMOVALS", 1)
        monkeypatch.setattr(ip_sets, "_MAX_DELTAS", 1)
    if seed % 4 == 2:
        monkeypatch.setattr(ip_sets, "_MAX_REMEMBERED_MEMBERS", 6)
    rng, shape = random.Random(seed), {"hosts": 3, "host_endpoints": True}
    manifests, state, calculation = random_cluster(seed, **shape), {}, Calculation()
    hosts = {f"host-{number}": (Picture(), 0) for number in range(3)}
    for revision in range(1, 30):
        manifests = random_edit(manifests, rng.getrandbits(32), **shape)
        # Some objects of every kind are away for a revision, and then come back.
        wanted = objects(*(body for body in manifests if rng.random() > 0.05))
        changed = {k for k in state.keys() | wanted.keys() if state.get(k) != wanted.get(k)}
        calculation.apply(revision, {key: wanted.get(key) for key in changed})
        state = wanted
        fresh = calculated(state)
        for host in rng.sample(sorted(hosts), rng.randint(0, 2)):
            seen, since = hosts[host]
            if rng.random() < 0.1:
                calculation.drop(host)
            calculation.work_out(host)
            if rng.random() < 0.3:
                calculation.shares.forget_until(host, since + rng.choice((0, 0, 1)))
            updates = calculation.shares.updates_since(host, since)
            if updates is None:
                seen = picture(calculation, host)
            else:
                seen.take(updates)
            hosts[host] = seen, revision
            assert seen.items == picture(fresh, host).items
    calculation.apply(30, dict.fromkeys(state))
    assert not any(picture(calculation, host).items for host in hosts)
    assert not calculation._index._queries
    assert not calculation._index._holders
    assert not calculation._index._anchored
    assert not calculation._endpoints._on_node
