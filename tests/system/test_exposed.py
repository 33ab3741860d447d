"""`ripstop exposed`, `explain` and `test` on a live host, against a scan of it by nmap."""

import os
import re
import socket
from contextlib import ExitStack
from ipaddress import ip_address, ip_network

import pytest

from tests.support.manifests import doc, gnp
from tests.support.peers import program
from tests.support.ssh_cases import SOURCES
from tests.support.sshd import SshServer
from tests.support.up import Up

POLICY = gnp("""
selector: has(host)
ingress:
- {action: Deny, source: {selector: "list == 'bad'"}}
- {action: Allow, protocol: TCP, destination: {ports: [80, 81, 82, 83, 8080]}}
- {action: Allow, protocol: TCP, source: {nets: [198.51.100.0/24]}, destination: {ports: [443]}}
- {action: Allow, protocol: TCP, source: {ports: [53]}, destination: {ports: [7000]}}
- {action: Allow, protocol: UDP, destination: {ports: [123]}}
""")
BLOCK_LIST = doc("GlobalNetworkSet", "bad", "{nets: [203.0.113.0/25]}", "{list: bad}")
SERVERS = {80: "::", 81: "0.0.0.0", 82: "127.0.0.1", 443: "::", 5432: "::", 7000: "::", 9100: "::"}
PUBLISHED = {8080: "", 8081: ""}
PORTS = [22, 2201, 83, *SERVERS, *PUBLISHED]


@pytest.fixture
def up(netns):
    with Up(SOURCES.values()) as made:
        yield made


def listen(stack, address, port):
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if address == "::" else {}
    stack.enter_context(socket.create_server((address, port), **both))


def scan(up, source):
    """The ports that answer a SYN, from an ordinary port or from DNS's."""
    version, found = ip_address(source).version, set()
    for source_port in (49152, 53):
        options = f"-{version} -n -Pn -sS -e eth0 -S {source} -g {source_port} --send-ip"
        options += " --max-retries 1 --max-rtt-timeout 100ms --initial-rtt-timeout 100ms"
        options += " --min-parallelism 20 -oG -"
        target = f"-p {','.join(map(str, PORTS))} {up.itself.address(version)}"
        output = up.outside.run(f"{program('nmap')} {options} {target}")
        found.update(map(int, re.findall(r"(\d+)/open/tcp", output)))
    return found


def holds(block, address):
    """`block` is like 0.0.0.0/0 (except 203.0.113.0/25)."""
    whole, *holes = (
        ip_address(address) in ip_network(net) for net in re.findall(r"[\w.:]+/\d+", block)
    )
    return whole and not any(holes)


def test_the_answer_is_what_a_scan_finds(up):
    with ExitStack() as stack:
        stack.enter_context(SshServer(up.itself, 2201))
        for port, address in SERVERS.items():
            listen(stack, address, port)
        stack.enter_context(up.itself.udp(up.itself.v4, 123))
        web = up.host.plumb("web", 1)
        with web.namespace.entered():
            listen(stack, "::", 80)
        ports = ", ".join(f"{{protocol: TCP, port: 80, hostPort: {port}}}" for port in PUBLISHED)
        spec = f"{{node: h, interfaceName: caliweb, ipNetworks: [{web.v4}, '{web.v6}'], "
        spec += f"profiles: [projectcalico-default-allow], ports: [{ports}]}}"
        workload = doc("WorkloadEndpoint", "shop/web", spec)
        workload = workload.replace("labels:", "annotations: {ripstop/runtime: run}, labels:")
        up.write(POLICY, BLOCK_LIST, workload)
        up.start(f"--file={up.file}", "--failsafe-inbound=tcp:203.0.113.0/24:9100")
        up.until(lambda: up.connects(SOURCES["office"], 8080, 1))
        up.until(lambda: up.admin.status().nodes[0].healthy)

        answer = up.ask("exposed h")
        assert answer["problems"] == {}
        sockets = [each for each in answer["exposed"] if each["protocol"] == "tcp"]
        tcp = {each["port"]: each for each in sockets}
        scanned = {name: scan(up, address) for name, address in SOURCES.items()}
        for name, address in SOURCES.items():
            said = {s["port"] for s in sockets for net in s["networks"] if holds(net, address)}
            assert said == scanned[name], name
        assert scanned["office"] == {2201, 80, 81, 443, 7000, 8080}
        assert scanned["blocked"] == {9100}

        assert (tcp[82]["reach"], tcp[5432]["reach"]) == ("this host", "nobody")
        assert (tcp[80]["pid"], tcp[2201]["process"]) == (os.getpid(), "sshd")
        assert (tcp[8080]["container"], tcp[8080]["published"]) == ("shop/web", True)
        assert "SSH's failsafe" in tcp[2201]["decisions"][0]["reason"]
        assert tcp[443]["decisions"][0]["origin"].startswith(f"{up.file}:")
        assert [each["port"] for each in answer["exposed"] if each["protocol"] == "udp"].count(123)
        table = up.run("exposed")
        print(table)
        assert re.search(
            r"tcp/443 .* 198.51.100.0/24 +allowed by rule 3 of GlobalNetworkPolicy", table
        )
        assert "not list == 'bad' (203.0.113.0/25)" in table

        # The other commands know the same facts.
        rows = ["source\tdestination\tprotocol\tport\tverdict"]
        for name, address in SOURCES.items():
            for port in (22, 2201, 8080, 8081, 9100):
                expected = "allow" if port in scanned[name] else "deny"
                rows.append(f"{address}\thost:h\ttcp\t{port}\t{expected}")
        up.run("test -", stdin="\n".join(rows))
        assert "SSH's failsafe" in up.run(f"explain {SOURCES['other']} host:h tcp/2201")
        assert "2201" in up.run("matrix --from outside --to host:h")
