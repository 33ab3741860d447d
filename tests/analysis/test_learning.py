"""Learned policy allows what was seen, and nothing else."""

import random
from dataclasses import replace
from functools import partial
from itertools import product

import pytest

from ripstop.analysis.learning.learn import LearnOptions, learn
from ripstop.analysis.observed import passed
from ripstop.analysis.replay import Replay, with_staged_enforced, would_break
from ripstop.flows.record import FlowEnd
from ripstop.manifests import loads, to_yaml
from ripstop.policy.verdict import verdict
from tests.support import flows
from tests.support.flows import NOON, pod

flow = partial(flows.flow, connections=1)
WEB = pod("shop/web-5d9c-x2", app="web", tier="front", pod_template_hash="5d9c", version="7")
DB = pod("shop/db-0", app="db", tier="back", controller_revision_hash="77")


def cluster_of(manifests):
    return loads(to_yaml(manifests, compact=True)).cluster()


def as_manifest(flow_end):
    namespace, name = flow_end.name.split("/")
    labels = {key: value for key, value in flow_end.labels.items() if "/" not in key}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {}}


def allows(cluster, record):
    return verdict(cluster, Replay(cluster).flow(record)).allowed


@pytest.mark.parametrize("kubernetes", [False, True])
@pytest.mark.parametrize("knows_everyone", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_random_traffic_is_allowed_and_the_rest_denied(seed, knows_everyone, kubernetes):
    chance = random.Random(seed)
    kinds = list(product("ab", [None, "x", "y"], [None, "1", "2"], [None, "canary"]))
    pods = []
    for number, (namespace, *values) in enumerate(chance.sample(kinds, 10)):
        labels = {key: v for key, v in zip(("app", "tier", "track"), values, strict=True) if v}
        pods.append(pod(f"{namespace}/p{number}", pod_template_hash=str(number), **labels))
    talkers = [
        *pods[: 7 if knows_everyone else None],
        FlowEnd("203.0.113.1"),
        FlowEnd("203.0.113.2"),
    ]
    services = [(80, 6), (81, 6), (82, 6), (53, 17), *([] if kubernetes else [(8, 1), (0, 47)])]
    pairs = [(a, b) for a, b in product(talkers, talkers) if a is not b and (a.name or b.name)]
    seen = [flow(*chance.choice(pairs), *chance.choice(services)) for _ in range(80)]
    seen += [flow("203.0.113.1", talker) for talker in talkers if talker.name]

    inventory = cluster_of(map(as_manifest, pods)) if knows_everyone else None
    cluster = cluster_of(learn(seen, inventory, LearnOptions(kubernetes)).manifests)
    everyone = [*pods, *talkers[-2:], FlowEnd("203.0.113.3")]
    for ends, service in product(product(everyone, everyone), [*services, (83, 6), (80, 17)]):
        if ends[0] is not ends[1] and any(end.name for end in ends):
            assert allows(cluster, flow(*ends, *service)) == (flow(*ends, *service) in seen)


def test_the_policy_is_short_and_outlives_a_roll_out():
    inventory = cluster_of(map(as_manifest, (WEB, DB, pod("shop/idle", app="idle"))))
    learned = learn([flow(WEB, DB, 5432)], inventory, LearnOptions())
    names = [body["metadata"]["name"] for body in learned.manifests]
    assert names == ["learned-default-deny", "learned-db", "learned-web"]
    rule = {"action": "Allow", "protocol": "TCP", "source": {"selector": "app == 'web'"}}
    assert learned.manifests[1]["spec"] == {
        "selector": "app == 'db'",
        "types": ["Ingress"],
        "ingress": [rule | {"destination": {"ports": [5432]}}],
    }
    assert learned.notes == ["no traffic was seen for shop/idle, so none is allowed"]
    newer = pod("shop/web-77aa-b1", app="web", tier="front", pod_template_hash="77aa", version="8")
    for known in (inventory, None):
        cluster = cluster_of(learn([flow(WEB, DB, 5432)], known, LearnOptions()).manifests)
        assert allows(cluster, flow(newer, DB, 5432))


@pytest.mark.parametrize("kubernetes", [False, True])
def test_a_crowd_of_clients_becomes_the_internet_only_when_asked(kubernetes):
    seen = [flow(f"203.0.113.{2 * n}", WEB, 443) for n in range(40)]
    unasked = learn(seen, None, LearnOptions(kubernetes))
    assert all(allows(cluster_of(unasked.manifests), record) for record in seen[::13])
    assert not allows(cluster_of(unasked.manifests), flow("198.51.100.1", WEB, 443))
    assert "--internet" in unasked.notes[0]
    learned = learn(seen, None, LearnOptions(kubernetes, internet=True))
    cluster = cluster_of(learned.manifests)
    assert allows(cluster, flow("198.51.100.1", WEB, 443))
    assert not allows(cluster, flow("10.7.0.1", WEB, 443))
    assert "all public addresses" in learned.notes[0]


def test_hosts_get_policy_only_when_asked_and_it_selects_no_workload():
    host = FlowEnd("192.0.2.1", "host:a", "HostEndpoint", "a", {"app": "web"})
    endpoint = {
        "apiVersion": "projectcalico.org/v3",
        "kind": "HostEndpoint",
        "metadata": {"name": "a", "labels": {"app": "web"}},
        "spec": {"node": "a", "interfaceName": "*", "expectedIPs": [host.address]},
    }
    seen = [flow("203.0.113.1", host, 443), flow(host, DB, 5432)]
    assert len(learn(seen, None, LearnOptions()).manifests) == 2
    cluster = cluster_of([endpoint, *learn(seen, None, LearnOptions(hosts=True)).manifests])
    assert all(allows(cluster, record) for record in seen)
    assert not allows(cluster, flow("203.0.113.1", host, 444))
    assert not allows(cluster, flow("203.0.113.1", WEB, 443))
    assert not allows(cluster, flow(WEB, DB, 5432))


def test_a_port_scan_is_not_learned():
    host = FlowEnd("192.0.2.1", "host:a", "HostEndpoint", "a", {"app": "web"})
    scans = [flows.flow(f"203.0.113.{n}", host, 3389) for n in range(40)]
    visit = flows.flow("203.0.113.1", host, 443)
    seen = passed([*scans, flows.flow(WEB, host, 3389), replace(visit, connections=1), visit])
    learned = learn(seen, None, LearnOptions(hosts=True, internet=True))
    assert "443" in to_yaml(learned.manifests) and "3389" not in to_yaml(learned.manifests)
    assert learned.notes == ["41 flows are left out, since nothing answered: tcp/3389"]


def test_nor_is_a_scan_of_a_workload_from_outside():
    seen = flows.flow("203.0.113.1", WEB, 3389), flow("203.0.113.1", WEB, 443)
    one_way = flows.flow(WEB, DB, 8125, 17)
    learned = learn([*seen, one_way], None, LearnOptions())
    cluster = cluster_of(learned.manifests)
    assert [allows(cluster, each) for each in (*seen, one_way)] == [False, True, True]


def test_only_what_got_all_the_way_has_passed():
    sent, let_in = flows.flow(WEB, DB, direction="egress"), flows.flow(WEB, DB)
    dropped = replace(let_in, verdict="deny")
    assert passed([sent, let_in]) == [let_in]
    assert passed([sent, replace(let_in, verdict="would-deny")])
    assert passed([let_in, replace(dropped, cause="invalid")])
    assert not passed([sent]), "the deny may have been over the rate limit"
    assert not passed([sent, let_in, dropped]), "a host endpoint may allow before the deny"
    assert passed([dropped, replace(let_in, last=NOON + 60_000)])
    assert passed([replace(sent, connections=1)])
    assert passed([flow(WEB, "203.0.113.1", direction="egress")])


@pytest.mark.parametrize(("action", "breaks"), [("Set", True), ("Delete", True), ("Ignore", False)])
def test_a_staged_policy_takes_the_place_of_its_namesake(action, breaks):
    seen = [flow(WEB, DB, 5432)]
    enforced = learn(seen, None, LearnOptions()).manifests
    staged = learn([flow(WEB, DB, 1)], None, LearnOptions(staged=True)).manifests[1]
    staged["spec"]["stagedAction"] = action
    cluster = cluster_of([*enforced, staged])
    assert not list(would_break(seen, None, cluster))
    assert bool(list(would_break(seen, cluster, with_staged_enforced(cluster)))) == breaks


def test_a_replay_takes_a_pod_as_its_controller_is_now_written():
    seen = [flow(WEB, DB, 5432)]
    template = {"metadata": {"labels": {"app": "shopfront"}}, "spec": {}}
    renamed = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": template}}
    renamed["metadata"] = {"name": "web", "namespace": "shop"}
    cluster = cluster_of([*learn(seen, None, LearnOptions()).manifests, renamed])
    [broken] = would_break(seen, None, cluster)
    assert broken.check.direction == "egress"
