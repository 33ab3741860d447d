"""From an open shop to default deny, by real packets and the real commands."""

import json
import signal
import socket
from itertools import permutations, product

import pytest

from ripstop.lab.probe_batch import open_socket
from ripstop.manifests import load
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, UDP
from tests.support.controller import eventually
from tests.support.flows import read_all
from tests.support.peers import ROOT
from tests.support.secure import run_command

SHOP = ROOT / "examples" / "shop"
CUSTOMER = "198.51.100.7"
USUAL = {
    (CUSTOMER, "shop/web", TCP, 443),
    ("shop/web", "shop/api", TCP, 8080),
    ("shop/api", "shop/payments", TCP, 9000),
    ("shop/api", "shop/db", TCP, 5432),
    ("office/reports", "shop/db", TCP, 5432),
    ("shop/db", CUSTOMER, UDP, 53),
}
PRYING = ("shop/web", "shop/db", TCP, 5432)


def commands(lab):
    return lambda line, **options: run_command(line, RIPSTOP_CONTROLLER=lab.address, **options)


def shown(ripstop, line):
    return json.loads(ripstop(f"flows --json --limit 0 {line}"))["flows"]


def send(lab, wanted):
    cluster = lab.cluster
    flows = [Flow(cluster.end(a), cluster.end(b), *service) for a, b, *service in wanted]
    seen = lab.probe(flows)
    assert None not in [each.allowed for each in seen]
    return {flow for flow, each in zip(wanted, seen, strict=True) if each.allowed}


def visit(lab):
    """Conntrack soon forgets a probe, which ends in a reset. It remembers this."""
    customer, web = (lab.network.locate(lab.cluster.end(end)) for end in (CUSTOMER, "shop/web"))
    with web.namespace.entered():
        server = socket.create_server(("", 443))
    with server:
        with open_socket(customer, socket.SOCK_STREAM) as client:
            client.settimeout(30)
            client.connect((str(web.address), 443))
        server.accept()[0].close()


@pytest.mark.parametrize(
    ("backend", "form"),
    [("nftables", "calico"), pytest.param("iptables", "kubernetes", marks=pytest.mark.heavy)],
)
def test_the_loop(open_lab, tmp_path, backend, form):
    workloads = load(SHOP / "workloads.yaml").documents
    with open_lab(workloads, f"--backend={backend}", "--flow-log=all") as lab:
        ripstop = commands(lab)
        assert send(lab, USUAL) == USUAL
        eventually(lambda: len(shown(ripstop, "")) == 2 * len(USUAL) - 2)
        record = shown(ripstop, "shop/api shop/db tcp/postgres")[0]
        assert record["source"]["labels"]["db-access"] == "write"
        assert (record["verdict"], record["policy"]) == ("allow", "Profile kns.shop")

        visit(lab)
        eventually(lambda: "nothing answered" not in ripstop("learn --json"))
        files = {}
        for name, options in (("staged", "--staged"), ("enforced", "")):
            printed = json.loads(ripstop(f"learn --json --form {form} {options}"))
            assert printed["notes"] == []
            files[name] = tmp_path / f"{name}.yaml"
            files[name].write_text(ripstop(f"learn --form {form} {options}"))
        assert "0 of 6 recorded flows would break" in ripstop(f"diff --flows {files['staged']}")

        ripstop(f"apply --wait -f {files['staged']}")
        assert send(lab, [*USUAL, PRYING]) == {*USUAL, PRYING}
        eventually(lambda: len(shown(ripstop, "--denied")) == 2)
        for record in shown(ripstop, "--denied"):
            ends = record["source"]["name"], record["destination"]["name"]
            assert (ends, record["verdict"], record["cause"]) == (
                PRYING[:2],
                "would-deny",
                "staged",
            )
            assert "staged.yaml:" in record["origin"]
        broken = ripstop(f"diff --flows {files['enforced']}", status=1).splitlines()
        assert [line.split()[:3] for line in broken[1:-1]] == [["shop/web", "shop/db", "tcp/5432"]]

        lab.apply(load(files["enforced"]).documents)
        ends = [*lab.cluster.workloads, CUSTOMER]
        services = {flow[2:] for flow in USUAL} | {(UDP, 5432)}
        matrix = [(*pair, *service) for pair, service in product(permutations(ends, 2), services)]
        assert send(lab, matrix) == USUAL
        [record] = eventually(lambda: shown(ripstop, "shop/web shop/db tcp/5432 --verdict deny"))
        assert record["policy"].endswith("NetworkPolicy shop/learned-web")
        file, _, line = record["origin"].rpartition(":")
        written = files["enforced"].read_text().splitlines()[int(line) - 1 :]
        assert file.endswith("enforced.yaml") and "name: learned-web" in "".join(written[:4])


def test_a_flood_that_nobody_reads_holds_up_no_packet_and_no_change(open_lab):
    options = "--flow-log=all", "--flow-log-rate=10000"
    with open_lab(load(SHOP).documents, *options, hosts=1) as lab:
        [agent] = lab.agents.values()
        web, api, db = (
            lab.network.locate(lab.cluster.end(f"shop/{n}")) for n in ("web", "api", "db")
        )
        with web.namespace.entered():
            flooder = socket.socket(type=socket.SOCK_DGRAM)
        agent.process.send_signal(signal.SIGSTOP)
        with flooder:
            for port in range(1, 20_001):
                flooder.sendto(b"", (str(db.address), port))
        with db.namespace.entered():
            server = socket.create_server(("", 5432))
        with server, api.namespace.entered():
            socket.create_connection((str(db.address), 5432), timeout=30).close()
        agent.process.send_signal(signal.SIGCONT)
        lab.apply([], [key for key in lab.documents if key.kind.endswith("NetworkPolicy")])
        eventually(lambda: json.loads(commands(lab)("flows --json --limit 1"))["skipped"])


@pytest.mark.heavy
def test_audit_mode_an_old_connection_a_flood_and_kill_9(open_lab):
    documents = load(SHOP).documents
    with open_lab(documents, "--audit", "--flow-log-rate=50", hosts=1) as lab:
        ripstop = commands(lab)
        [agent], cluster = lab.agents.values(), lab.cluster
        assert send(lab, [PRYING]) == {PRYING}
        [record] = eventually(lambda: shown(ripstop, "--denied"))
        assert (record["verdict"], record["cause"]) == ("would-deny", "audit")
        assert record["policy"] == "NetworkPolicy shop/db-by-label"
        eventually(lambda: "audit mode" in ripstop("status"))

        api, db = (lab.network.locate(cluster.end(name)) for name in ("shop/api", "shop/db"))
        with db.namespace.entered():
            server = socket.create_server(("", 5432))
        with api.namespace.entered():
            client = socket.create_connection((str(db.address), 5432))
            flooder = socket.socket(type=socket.SOCK_DGRAM)
        with server, client, flooder:
            eventually(lambda: len(shown(ripstop, "shop/api shop/db")) == 2)
            agent.kill()
            on_host = read_all(lab.directory / "agent-0" / "flows")
            assert record["source"]["labels"] in [each.source.labels for each in on_host]
            agent.start()
            client.sendall(bytes(5000))

            def opened():
                return [each for each in shown(ripstop, "shop/api") if each["cause"] == "open"]

            eventually(lambda: len(opened()) == 2)
            assert all(each["connections"] == 1 and each["bytes"] > 5000 for each in opened())

            for port in range(1, 1001):
                flooder.sendto(b"", (str(db.address), port))

            def accounted_for():
                answer = json.loads(ripstop("flows --json --limit 0 any any udp"))
                return answer["skipped"] + sum(each["count"] for each in answer["flows"])

            # Each packet is judged twice: as it leaves, and as it arrives.
            eventually(lambda: accounted_for() == 2000)
