"""The map against the evaluator, and its limits."""

import pytest

from ripstop.analysis.bitsets import members
from ripstop.analysis.matrix import is_pair, matrix
from ripstop.cli.reports.explain import sections
from ripstop.manifests import load, loads
from ripstop.policy.cluster import Cluster
from ripstop.web import layout as limits
from ripstop.web import recent_flows
from ripstop.web.details import edge_details, explanation
from ripstop.web.graph import Graph
from ripstop.web.layout import Layout, ViewOptions, rows_of
from ripstop.web.recent_flows import FlowBuffer
from tests.support.documents import objects, workload
from tests.support.peers import ROOT
from tests.support.random_cluster import random_cluster, to_yaml
from tests.support.web import flow


@pytest.fixture(scope="module")
def shop():
    return Graph(load(ROOT / "examples/shop").cluster())


def drawn(graph, *flows, focus="", **choices):
    memory = FlowBuffer()
    memory.add(flows)
    sets = {name: frozenset(values) for name, values in choices.items()}
    return Layout(graph, memory.recent(), ViewOptions(focus, **sets))


def edges(layout):
    return {(sender.id, receiver.id): kinds for sender, receiver, kinds in layout.edges()}


@pytest.mark.parametrize("seed", range(12))
def test_edges_are_the_matrix_and_each_explains_as_allowed(seed):
    cluster = loads(to_yaml(random_cluster(seed))).cluster()
    graph, whole = Graph(cluster), matrix(cluster)
    pairs = {
        (source, destination)
        for source, one in enumerate(graph.places[:-1])
        for destination, other in enumerate(graph.places[:-1])
        if is_pair(one.end, other.end) and whole.traffic(one.class_index, other.class_index)
    }
    for choices in ({"opened": graph.groups}, {"closed": graph.groups}):
        layout = drawn(graph, **choices)
        assert set(edges(layout)) == {
            (sender.id, receiver.id)
            for sender in rows_of(layout.senders)
            for receiver in rows_of(layout.receivers)
            if any(
                (a, b) in pairs for a in members(sender.places) for b in members(receiver.places)
            )
        }
    counted = 0
    for ends in edges(layout):
        details = edge_details(layout, *ends)
        assert not details["more_allowed"]
        for allowed in details["allowed"]:
            counted += allowed["count"]
            for question in allowed["pairs"][0]["questions"]:
                assert explanation(cluster, question, sections)["allowed"], question
    assert counted == len(pairs)


@pytest.mark.parametrize("focus", ["shop/db", "app=db", "P/DB"])
def test_a_focus_keeps_only_its_own_edges(shop, focus):
    everything, focused = edges(drawn(shop)), edges(drawn(shop, focus=focus))
    assert set(focused) == {ends for ends in everything if "place:shop/db" in ends}
    assert ("place:shop/api", "place:shop/db") in focused
    assert drawn(shop, focus="nothing").as_json()["senders"] == []


def test_flows_are_drawn_where_their_ends_are(shop):
    layout = drawn(
        shop,
        flow("shop/api", "shop/db", 5432),
        flow("shop/web", "shop/db", 5432, direction="egress"),
        flow("shop/web", "shop/db", 5432, "deny"),
        flow("shop/payments", "203.0.113.7", 443),
        flow("127.0.0.1", "127.0.0.1", 7680),
        flow("shop/old", "shop/api", 8080, "would-deny", direction="egress"),
        hidden=["may"],
        opened=["(outside)"],
    )
    assert edges(layout) == {
        ("place:shop/api", "place:shop/db"): ["seen"],
        ("place:shop/web", "place:shop/db"): ["deny"],
        ("place:shop/payments", "place:203.0.113.0/24"): ["seen"],
        ("place:workloads that are gone", "place:shop/api"): ["would-deny"],
    }


def test_past_its_limits_the_map_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EDGES", 50)
    pods = [workload(f"p{n}", "a", f"10.0.0.{n}") for n in range(100)]
    graph = Graph(Cluster(objects(*pods).values()))
    denied = flow("default/p99", "default/p98", 1, "deny")
    shown = drawn(graph, denied, opened=["default"]).as_json()
    assert shown["senders"][0]["rows"][-1]["label"] == "40 more"
    assert (len(shown["edges"]), shown["edges"][0]["kinds"]) == (50, ["may", "deny"])
    assert shown["left_out"] > 3000
    assert drawn(graph, focus="default/p99").senders[0].rows[0].label == "p99"
    monkeypatch.setattr(limits, "MAX_GROUPS", 1)
    assert ("group:default", "rest") in edges(drawn(graph))


def test_a_scan_pushes_out_only_older_denies_and_all_is_forgotten_in_time(monkeypatch):
    monkeypatch.setattr(recent_flows, "MAX_FLOWS", 5)
    memory = FlowBuffer()
    memory.add([flow("a/a", "a/b", 80, last=1)] * 2)
    memory.add(flow("a/a", "a/c", port, "deny", last=port) for port in range(1, 21))
    seen = memory.recent()
    assert [each.count for each in seen.passed] == [2]
    assert [each.port for each in seen.denied] == [20, 19, 18, 17, 16]
    assert seen.is_partial
    memory.forget_before(20)
    seen = memory.recent()
    assert (seen.passed, len(seen.denied), seen.is_partial) == ((), 1, False)
