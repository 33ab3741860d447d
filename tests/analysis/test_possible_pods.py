"""Pods that are not in the files: in a diff, a matrix and expectations, against the evaluator."""

import os
import random
from itertools import product

import pytest

from ripstop.analysis.diff import diff
from ripstop.analysis.groups import Namer
from ripstop.analysis.matrix import matrix
from ripstop.analysis.possible import search, witnesses
from ripstop.analysis.results import flows_of
from ripstop.manifests import loads
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, UDP
from ripstop.policy.policy_tests import Row
from ripstop.policy.possible import PossiblePod
from ripstop.policy.verdict import verdict
from tests.support.random_cluster import CALICO, PORTS, random_cluster, random_edit, to_yaml
from tests.support.random_policies import document

SEEDS = range(int(os.environ.get("RIPSTOP_SEEDS", "4")))


def cluster_of(*manifests):
    return loads(to_yaml(manifests)).cluster()


def pod(name, namespace="shop", **labels):
    return document("v1", "Pod", name, {}, namespace=namespace, labels=labels or {"app": name})


def kubernetes(name, subject, namespace="shop", **spec):
    spec["podSelector"] = {"matchLabels": subject}
    return document("networking.k8s.io/v1", "NetworkPolicy", name, spec, namespace=namespace)


def calico(name, selector, **spec):
    return document(CALICO, "GlobalNetworkPolicy", name, {"selector": selector, **spec})


def labelled(**labels):
    return {"podSelector": {"matchLabels": labels}}


def rows(result):
    namer = Namer(result)
    return {
        (namer.text(edge.sources), namer.text(edge.destinations), edge.traffic.text)
        for edge in result.possible_edges
    }


def more_pods(seed, count):
    """Under new names and addresses, and some in a namespace that is new too."""
    made = random_cluster(seed + 1000, workloads=count + 4, namespaces=4, policies=0)
    pods = [each for each in made if each["kind"] == "Pod"][4:]
    for each in pods:
        del each["spec"]["nodeName"]
    return pods + [each for each in made if each["metadata"]["name"] == "ns3"]


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_if_added_workloads_would_differ_so_does_the_diff(seed):
    shape = {"workloads": seed % 2, "policies": 5, "namespaces": 3}
    old = random_cluster(seed, **shape)
    new = random_edit(old, seed, **shape)
    result = diff(cluster_of(*old), cluster_of(*new))
    assert not result.unjudged
    if not result:
        added = more_pods(seed, 40)
        fuller = diff(cluster_of(*old, *added), cluster_of(*new, *added))
        assert not fuller.opened.edges and not fuller.closed.edges


@pytest.mark.parametrize("seed", range(4 * len(SEEDS)))
def test_the_search_is_exact_where_every_pod_can_be_listed(seed):
    rng = random.Random(seed)

    def selector():
        terms = [
            rng.choice((f"has({k})", f"!has({k})", f"{k} == 'x'")) for k in rng.sample("abc", 2)
        ]
        return rng.choice((" && ", " && ", " || ")).join(terms)

    def rule(side):
        action = rng.choice(("Allow", "Allow", "Deny", "Pass"))
        return {"action": action, side: {"selector": selector()}}

    def policy(number):
        rules = {"ingress": [rule("source"), rule("source")], "egress": [rule("destination")]}
        return calico(f"p{number}", selector(), order=number, **rules)

    old = [policy(number) for number in range(5)]
    new = [*old, policy(rng.choice((2.5, 9)))] if seed % 2 else [*old[:4], policy(4)]
    clusters = cluster_of(*old), cluster_of(*new)
    every = [
        "{}/{" + ",".join(f"{k}={v}" for k, v in zip("abc", values, strict=True) if v) + "}"
        for values in product(("", "x", "y"), repeat=3)
    ]
    ends = [[*map(each.end, every), each.end("203.0.113.9")] for each in clusters]
    before, after = (
        [verdict(each, Flow(*pair, TCP, 80)).allowed for pair in product(own, own)]
        for each, own in zip(clusters, ends, strict=True)
    )
    result = diff(*clusters)
    changes = set(zip(before, after, strict=True))
    assert bool(result.opened.possible_edges) == ((False, True) in changes)
    assert bool(result.closed.possible_edges) == ((True, False) in changes)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_row_about_a_possible_pod_is_the_evaluators_verdict(seed):
    cluster = cluster_of(*random_cluster(seed, workloads=4, policies=6, host_endpoints=True))
    result, rng = matrix(cluster, possible=True), random.Random(seed)
    for _ in range(200):
        names = [rng.choice(list(result.possible)), rng.choice(list(result.partition.ends[0]))]
        ends = [cluster.end(name) for name in rng.sample(names, 2)]
        flow = Flow(*ends, rng.choice((TCP, UDP)), rng.choice(PORTS))
        traffic = result.traffic(*map(result.partition.class_of, ends))
        is_listed = bool(traffic and traffic.includes(4, flow.protocol, flow.port, 49152))
        assert is_listed == verdict(cluster, flow).allowed, names


@pytest.mark.parametrize("seed", SEEDS)
def test_an_expectation_that_holds_also_holds_for_added_workloads(seed):
    manifests = random_cluster(seed, workloads=3, policies=10, namespaces=3, addresses=False)
    added = more_pods(seed, 12)
    for each in added:
        each.pop("status", None)
    cluster, fuller = cluster_of(*manifests), cluster_of(*manifests, *added)
    sets = ["ns0/*", "ns1/{role=db}", "*/{role=api} except ns2/*", "203.0.113.9"]
    cases = product(sets, sets[:3], PORTS[:2], (True, False))
    table = [Row(n, a, b, "tcp", str(port), ok) for n, (a, b, port, ok) in enumerate(cases)]
    few, many = (
        [verdict(each, flow).allowed == row.allowed for row, flow in flows_of(table, each)]
        for each in (cluster, fuller)
    )
    assert few == many


def test_opening_to_every_namespace_shows():
    def redis(peer):
        rule = {"from": [peer], "ports": [{"port": 6379}]}
        return pod("redis"), kubernetes("redis", {"app": "redis"}, ingress=[rule])

    result = diff(cluster_of(*redis(labelled())), cluster_of(*redis({"namespaceSelector": {}})))
    assert rows(result.opened) == {("any pod in any other namespace", "shop/redis", "tcp/6379")}
    assert not result.opened.edges and not rows(result.closed)


def test_a_pod_that_needs_labels_from_two_policies_is_found():
    closed = [
        pod("db"),
        kubernetes("closed", {}, policyTypes=["Ingress", "Egress"]),
        kubernetes("out", {"may": "send"}, egress=[{}]),
    ]
    opened = kubernetes("in", {"app": "db"}, ingress=[{"from": [labelled(role="admin")]}])
    result = diff(cluster_of(*closed), cluster_of(*closed, opened))
    assert ("any pod with may=send, role=admin in shop", "shop/db", "all") in rows(result.opened)


@pytest.mark.parametrize(
    ("source", "witness"),
    [
        ({"selector": "app starts with 'a' && app ends with 'z'"}, "{}/{app=aanyz}"),
        ({"namespaceSelector": "team == 'ops'"}, "{team=ops}/{}"),
        ({"serviceAccounts": {"names": ["ci"]}}, "{}/{projectcalico.org/serviceaccount=ci}"),
        ({"selector": "has(a)", "nets": ["10.0.0.0/8"]}, "{}/{a=any,address:=10.0.0.1}"),
    ],
)
def test_calicos_ways_to_name_a_peer(source, witness):
    old = calico("db", "app == 'db'", types=["Ingress"])
    new = calico("db", "app == 'db'", ingress=[{"action": "Allow", "source": source}])
    result = diff(cluster_of(pod("db"), old), cluster_of(pod("db"), new))
    names = {end.name for edge in result.opened.possible_edges for end in edge.sources.ends}
    assert witness in names
    assert all(PossiblePod.parse(name).name == name for name in names)


def test_a_rewritten_policy_is_no_difference():
    either = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]}
    others = [
        kubernetes(f"p{n}", {f"k{n}": "x"}, ingress=[{"from": [labelled(**{f"j{n}": "x"})]}])
        for n in range(30)
    ]
    old = kubernetes("db", {"app": "db"}, ingress=[{"from": [{"podSelector": either}]}])
    new = kubernetes("db2", {"app": "db"}, ingress=[{"from": [labelled(app=x)]} for x in "ba"])
    result = diff(cluster_of(pod("db"), old, *others), cluster_of(pod("db"), new, *others))
    assert not result and not result.unjudged


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS", 1)
    monkeypatch.setattr(search, "MAX_STEPS_PER_RULE", 0)
    result = diff(cluster_of(pod("db")), cluster_of(pod("db"), kubernetes("x", {"a": "b"})))
    assert "too many ways" in result.unjudged


def test_many_plain_policies_need_no_more_steps_than_their_number_gives(monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS", 0)
    monkeypatch.setattr(witnesses, "MAX_STEPS_FOR_MORE", 1000)

    def chain(first_peer):
        peers = [first_peer, *(labelled(app=f"a{n}") for n in range(29))]
        return cluster_of(
            *(pod(f"a{n}") for n in range(30)),
            *(
                kubernetes(f"a{n}", {"app": f"a{n}"}, ingress=[{"from": [peer]}])
                for n, peer in enumerate(peers)
            ),
        )

    result = diff(chain(labelled(app="a9")), chain({"namespaceSelector": {}}))
    assert result.opened.possible_edges and not result.unjudged


def test_the_matrix_names_what_a_selector_leaves_out():
    rule = {"action": "Allow", "source": {"selector": "trust != 'none'"}}
    cluster = cluster_of(pod("db"), calico("db", "app == 'db'", ingress=[rule]))
    sources = {source for source, to, _ in rows(matrix(cluster, possible=True)) if to == "shop/db"}
    assert sources == {"any pod in any namespace (except those with trust=none in any namespace)"}
