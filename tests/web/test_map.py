"""The map against the evaluator, and its limits."""

import json
import random
import shlex

import pytest
from click.testing import CliRunner

from ripstop.analysis.bitsets import members
from ripstop.analysis.matrix import is_pair, matrix
from ripstop.cli.main import cli
from ripstop.cli.reports.page import WORDING, graph_of, wording_for
from ripstop.manifests import load, loads
from ripstop.policy.cluster import Cluster
from ripstop.web import layout as limits
from ripstop.web import recent_flows
from ripstop.web.details import edge_details
from ripstop.web.explanation import explanation
from ripstop.web.graph import Graph
from ripstop.web.layout import Layout, ViewOptions, rows_of
from ripstop.web.recent_flows import FlowBuffer
from ripstop.web.search import find, suggestions
from tests.support.documents import objects, workload
from tests.support.peers import ROOT
from tests.support.random_cluster import random_cluster, to_yaml
from tests.support.web import flow, gateway

SSH = {"source": "198.51.100.1", "destination": "host:gw", "traffic": "tcp/2222"}


@pytest.fixture(scope="module")
def shop():
    return graph_of([load(ROOT / "examples/shop")])


def drawn(graph, *flows, focus="", more=(), **choices):
    memory = FlowBuffer()
    memory.add(flows)
    sets = {name: frozenset(values) for name, values in choices.items()}
    return Layout(graph, memory.recent(), ViewOptions(focus, more=more, **sets))


def edges(layout):
    return {(sender.id, receiver.id): kinds for sender, receiver, kinds in layout.edges()}


def verdicts(graph, question):
    answers = explanation(graph.clusters, question, WORDING)["answers"]
    return [answer.get("allowed") for answer in answers]


@pytest.mark.parametrize("seed", range(12))
def test_edges_are_the_matrix_and_each_explains_as_allowed(seed):
    cluster = loads(to_yaml(random_cluster(seed))).cluster()
    graph = Graph(whole := matrix(cluster))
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
        assert not details["more_traffic"]
        for allowed in details["traffic"]:
            counted += allowed["count"]
            for question in allowed["pairs"][0]["questions"]:
                assert verdicts(graph, question) == [True], question
    assert counted == len(pairs)


@pytest.mark.parametrize("seed", range(6))
def test_the_page_answers_as_the_command_that_it_shows(seed, tmp_path):
    (file := tmp_path / "cluster.yaml").write_text(to_yaml(random_cluster(seed)))
    graph, rng = graph_of([load(file)]), random.Random(seed)
    ends = [place.end.name for place in graph.places[:-1]]
    layout = drawn(graph, opened=graph.groups)
    offered = [
        question
        for each in rng.sample(sorted(edges(layout)), 8)
        for question in edge_details(layout, *each)["traffic"][0]["pairs"][0]["questions"][:1]
    ]
    traffic = ["tcp/80", "udp/53", "443", "icmp", "icmpv6", "protocol/47", "tcp/http", "tcp/1-9"]
    typed = [
        {
            "source": rng.choice(ends),
            "destination": rng.choice([*ends, "no/such"]),
            "traffic": rng.choice(traffic),
            "source_port": rng.choice(["", "", "53", "80"]),
            "ip_version": rng.choice(["", "", "4", "6"]),
            "interface": rng.choice(["", "", "eth0"]),
        }
        for _ in range(16)
    ]
    statuses = set()
    for question in (*offered, *typed):
        words = [question[name] for name in ("source", "destination", "traffic")]
        for name in ("source_port", "ip_version", "interface"):
            words += [f"--{name.replace('_', '-')}", question[name]] if question.get(name) else []
        result = CliRunner().invoke(cli, ["explain", "-f", str(file), *words])
        statuses.add(result.exit_code)
        try:
            page = explanation(graph.clusters, question, wording_for([[str(file)]], {}))
        except ValueError as error:
            assert (result.exit_code, str(error) in result.stderr) == (2, True), question
            continue
        (answer,) = page["answers"]
        assert shlex.split(answer["command"])[2:] == ["-f", str(file), *words]
        assert all(f"note: {note}" in result.stderr for note in answer["notes"])
        assert result.exit_code == (0 if answer["allowed"] else 1), question
        assert all(step in result.stdout for each in answer["sections"] for step in each["steps"])
    assert len(statuses) > 1


def test_a_click_on_a_large_namespace_opens_it():
    pods = (f"{{apiVersion: v1, kind: Pod, metadata: {{name: pod-{n}}}}}" for n in range(80))
    card = drawn(graph_of([loads("\n---\n".join(pods))]), focus="default/").senders[0]
    assert [card.rows[0].label, card.rows[-1].label] == ["pod-0", "20 more"]


def test_pods_that_are_not_in_the_files_start_with_what_tells_them_apart():
    text = "\n---\n".join(file.read_text() for file in (ROOT / "examples/shop").glob("*.yaml"))
    graph = graph_of([loads(text), loads(text.replace("has(db-access)", "app == 'web'"))])
    assert "app=web in office" in [row.label for row in rows_of(drawn(graph).senders)]


def test_each_side_has_a_command_that_reads_what_the_page_read():
    how = {"environment": ("a", "b"), "namespace": "", "skip_unsupported": True, "fetch": False}
    graph = graph_of([loads(gateway())] * 2)
    page = explanation(graph.clusters, SSH, wording_for([["old", "a b"], ["new", "a b"]], how))
    assert [answer["command"] for answer in page["answers"]] == [
        f"ripstop explain -f {side} -f 'a b' --environment a --environment b --skip-unsupported "
        "198.51.100.1 host:gw tcp/2222"
        for side in ("old", "new")
    ]


def test_a_question_can_name_an_interface():
    graph = graph_of([loads(gateway("{action: Allow, interfaces: [wg0]}"))])
    answers = [verdicts(graph, SSH | {"interface": name}) for name in ("", "wg0", "eth0", "")]
    assert answers == [[False], [True], [False], [False]]


def test_an_answer_about_a_service_tells_of_the_backends_that_differ():
    service = "{apiVersion: v1, kind: Service, metadata: {name: both, namespace: shop}, spec: "
    service += "{selector: {tier: back}, ports: [{port: 8080}]}}"
    text = "\n---\n".join(file.read_text() for file in (ROOT / "examples/shop").glob("*.yaml"))
    for app in ("api", "db"):
        text = text.replace(f" labels: {{app: {app}", f" labels: {{tier: back, app: {app}")
    graph = graph_of([loads(f"{text}\n---\n{service}")])
    question = {"source": "shop/web", "destination": "service:shop/both", "traffic": "tcp/8080"}
    (answer,) = explanation(graph.clusters, question, WORDING)["answers"]
    assert answer["allowed"]
    assert "shop/db" in answer["notes"][0]


REMOTE = """---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: more}
spec: {source: {repoURL: "https://git.example/more", path: .}}
"""


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (gateway("{action: Reject}"), "rejects"),
        (gateway(web="rateLimit: {rate: 12/minute}"), "allows each source"),
        (gateway("{action: Allow, interfaces: [wg0]}"), "Opens on wg0"),
        (gateway() + REMOTE, "could not be judged"),
    ],
    ids=["reject", "rate limit", "interface", "unjudged"],
)
def test_a_change_that_draws_no_edge_is_told_in_words(new, words, tmp_path):
    (tmp_path / "old").write_text(gateway())
    (tmp_path / "new").write_text(new)
    paths = [str(tmp_path / name) for name in ("old", "new")]
    graph = graph_of(list(map(load, paths)))
    assert not edges(drawn(graph))
    assert graph.summary()["differs"]
    assert words in "\n".join(graph.summary()["undrawn"])
    for form in ("table", "markdown", "html"):
        result = CliRunner().invoke(cli, ["diff", *paths, "-o", form])
        assert (result.exit_code, words in result.stdout) == (1, True)
        assert "No connection opens" not in result.stdout
    assert not graph_of([load(paths[1])] * 2).summary()["differs"]


@pytest.mark.parametrize("seed", range(6))
def test_a_change_draws_what_opens_and_closes(seed):
    graph = graph_of([loads(to_yaml(random_cluster(each))) for each in (seed, seed + 100)])
    layout = drawn(graph, closed=graph.groups)
    kinds = set()
    for ends in edges(layout):
        for traffic in edge_details(layout, *ends)["traffic"]:
            kinds.add(traffic["kind"])
            for question in traffic["pairs"][0]["questions"]:
                before, after = verdicts(graph, question)
                is_opened = traffic["kind"] == "opens"
                assert (bool(before), bool(after)) == (not is_opened, is_opened), question
    assert kinds == {"opens", "closes"}


SEARCHED = """
kind: Namespace
apiVersion: v1
metadata: {name: shop, labels: {team: sales}}
---
kind: GlobalNetworkSet
apiVersion: projectcalico.org/v3
metadata: {name: partners, labels: {trust: some}}
spec: {nets: [203.0.113.0/24]}
"""


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("shop", ["office/shop-ui", "shop/db", "shop/db2"]),
        ("shop/", ["shop/db", "shop/db2"]),
        ("shop/db", ["shop/db"]),
        ("team=sales", ["shop/db", "shop/db2"]),
        ("team", ["shop/db", "shop/db2"]),
        ("tier", ["shop/db"]),
        ("tier == 'data'", ["shop/db"]),
        ("tier=other", []),
        ("partners", ["203.0.113.0/24"]),
        ("trust=some", ["203.0.113.0/24"]),
        ("203.0.113.9", ["203.0.113.0/24"]),
        ("10.0.0.", ["shop/db", "shop/db2"]),
    ],
)
def test_search_finds_all_that_the_text_could_mean(text, found):
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"podIP": address}}
        for address, metadata in {
            "10.0.0.1": {"name": "db", "namespace": "shop", "labels": {"tier": "data"}},
            "10.0.0.12": {"name": "db2", "namespace": "shop"},
            "10.0.1.1": {"name": "shop-ui", "namespace": "office"},
        }.items()
    ]
    graph = graph_of([loads("\n---\n".join([SEARCHED, *map(json.dumps, pods)]))])
    assert [graph.places[each].name for each in members(find(graph, text))] == found
    assert suggestions(graph, "10.0.0.1") == ["shop/db"]


def test_each_kind_of_edge_is_labelled_with_its_own_traffic(shop):
    shown = drawn(shop, flow("shop/api", "shop/db", 22, "deny"), focus="shop/db").as_json()
    (edge,) = (each for each in shown["edges"] if each["from"] == "place:shop/api")
    assert edge["labels"] == [
        {"kind": "deny", "text": "tcp/22"},
        {"kind": "may", "text": "tcp/5432"},
    ]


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
    graph = Graph(matrix(Cluster(objects(*pods).values())))
    denied = flow("default/p99", "default/p98", 1, "deny")
    shown = drawn(graph, denied, opened=["default"]).as_json()
    assert shown["senders"][0]["rows"][-1]["label"] == "40 more"
    assert (len(shown["edges"]), shown["edges"][0]["kinds"]) == (50, ["may", "deny"])
    rows = [row for card in shown["senders"] for row in card["rows"]]
    assert sum(row["left_out"] for row in rows) == shown["left_out"] > 3000
    assert len({edge["from"] for edge in shown["edges"]}) == 50
    assert len(drawn(graph, opened=["default"], more=("default",)).senders[0].rows) == 100
    assert drawn(graph, focus="default/p99").senders[0].rows[0].label == "p99"
    monkeypatch.setattr(limits, "MAX_GROUPS", 1)
    assert ("group:default", "rest:") in edges(drawn(graph))
    assert ("group:default", "group:(outside)") in edges(drawn(graph, more=("",)))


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
