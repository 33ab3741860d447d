"""Imported policy against the real iptables, and on a running host."""

import random
import select
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import product

from tests.support.host import Host, wait_for
from tests.support.importing import Imported
from tests.support.manifests import gnp
from tests.support.peers import program
from tests.support.secure import run_command
from tests.support.up import Up

PEERS = {
    4: ("198.51.100.7", "198.51.100.200", "203.0.113.7"),
    6: ("2001:db8:1::7", "2001:db8:9::7"),
}
NETS = {
    4: ("198.51.100.0/24", "198.51.100.7", "198.51.100.128/25", "203.0.113.0/24"),
    6: ("2001:db8:1::/48", "2001:db8::/32", "2001:db8:9::7"),
}
PORTS = (22, 80, 443, 8005)


def random_table(rng, version, interface):
    lines = ["*filter"]
    lines += (f":{name} {rng.choice(['ACCEPT', 'DROP'])} [0:0]" for name in ("INPUT", "OUTPUT"))
    lines += (f":{top}{depth} - [0:0]" for top in ("INPUT", "OUTPUT") for depth in (1, 2))
    for top, side, link in (("INPUT", "-s", "-i"), ("OUTPUT", "-d", "-o")):
        lines.append(f"-A {top} -m state --state ESTABLISHED,RELATED -j ACCEPT")
        for depth, _ in product(range(3), range(4)):
            protocol = rng.choice(["tcp", "udp"])
            choices = [
                [f"{side} {net}" for net in NETS[version]],
                [f"{link} {name}" for name in (interface, f"{interface[:2]}+", "other0")],
            ]
            words = [
                rng.choice(["", "", "! "]) + rng.choice(c) for c in choices if rng.random() < 0.5
            ]
            ports = [
                "--dport 22",
                "! --dport 80",
                "--dport 1:443",
                "--sport 1:1023",
                "--sport 1024:",
            ]
            ports += ["-m multiport --dports 80,8000:8010", "-m multiport ! --dports 22,443", ""]
            if rng.random() < 0.8:
                words.append(f"-p {protocol} {rng.choice(ports)}")
                words.append(rng.choice(["", "", "--syn", "! --syn"]) * (protocol == "tcp"))
            else:
                words.append(rng.choice(["! -p udp", "-m state --state NEW", ""]))
            targets = ["-j ACCEPT", "-j ACCEPT", "-j DROP", "-j REJECT", "-j RETURN"]
            targets += [f"{way} {top}{depth + 1}" for way in ("-j", "-j", "-g") if depth < 2]
            lines.append(f"-A {top}{depth or ''} {' '.join(words)} {rng.choice(targets)}")
    return "\n".join([*lines, "COMMIT", ""])


def passing(host, probes, expected):
    """Each probe has a server of its own, which has something to read if the probe got through."""
    with ExitStack() as stack:

        def bound(end, protocol, address, port):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
            with end.namespace.entered():
                made = stack.enter_context(socket.socket(family, kind | socket.SOCK_NONBLOCK))
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            made.bind((address, port))
            return made

        servers = {}
        for probe in probes:
            peer, protocol, port, out = probe
            ends = (host.outside, peer), (host.itself, host.itself.address(6 if ":" in peer else 4))
            (sender, source), (receiver, destination) = ends[:: -1 if out else 1]
            server = bound(receiver, protocol, destination, port)
            client = bound(sender, protocol, source, 0)
            servers[server] = probe
            if protocol == "tcp":
                server.listen()
            client.connect_ex((destination, port))
            with suppress(OSError):
                client.send(b"probe")

        def arrived():
            return {servers[each] for each in select.select(list(servers), [], [], 0)[0]}

        with suppress(AssertionError):
            wait_for(lambda: arrived() >= expected, 10)
        time.sleep(0.01)
        return arrived()


def test_random_rules_pass_what_the_real_iptables_passes(netns, tmp_path):
    with Host() as host:
        for version, peers in PEERS.items():
            host.itself.run(f"ip -{version} route add default via {host.outside.address(version)}")
            for peer in peers:
                host.outside.run(f"ip address add {peer} dev lo")
        interface = host.itself.run("ip route show default").split()[4]
        outcomes = set()
        for seed in range(12):
            rng = random.Random(seed)
            for version, name in ((4, "iptables"), (6, "ip6tables")):
                rules = random_table(rng, version, interface).encode()
                subprocess.run([program(f"{name}-restore")], input=rules, check=True)
                (tmp_path / name).write_bytes(subprocess.check_output([f"{name}-save", "-tfilter"]))
            line = f"import iptables {tmp_path}/iptables {tmp_path}/ip6tables --ssh-port=22"
            policy = Imported(printed(line), (host.itself.v4, host.itself.v6))
            for peer in PEERS[4] + PEERS[6]:
                probes = list(product([peer], ("tcp", "udp"), PORTS, (False, True)))
                allowed = {p for p in probes if policy.allows(*p[:3], out=p[3], on=interface)}
                assert passing(host, probes, allowed) == allowed, f"seed {seed}"
                outcomes |= {(probe[1:], probe in allowed) for probe in probes}
        assert len(outcomes) == 2 * len(probes)


def printed(line):
    output = run_command(line)
    return "".join(each for each in output.splitlines(True) if not each.startswith("note:"))


def test_applied_rules_are_enforced_and_listed(netns, tmp_path):
    office, _, stranger = PEERS[4]
    (tmp_path / "v4").write_text(f"-P INPUT DROP\n-A INPUT -s {office} -j ACCEPT\n")
    (tmp_path / "v6").write_text("-P INPUT DROP\n")
    line = f"import iptables {tmp_path}/v4 {tmp_path}/v6 --ssh-port=22"
    with Up([office, stranger]) as up, socket.create_server(("", 22)):
        up.start()
        assert "no host is called nosuch" in up.run(f"{line} --apply --host=nosuch", status=2)
        assert "dry run" in up.run(f"{line} --dry-run")
        assert up.connects(stranger, 22, 20)
        assert "every host enforces" in up.run(f"{line} --apply")
        assert up.connects(office, 22, 20)
        assert not up.connects(stranger, 22, 0.3)
        assert up.ask(f"{line} --apply")["changes"] == []
        assert f"--from {office}" in up.run("rules")


def test_manifests_denies_stop_an_import_and_their_unknown_interfaces_are_noted(netns, tmp_path):
    def deny_on(interface):
        rule = f"action: Deny, protocol: TCP, destination: {{ports: [80]}}, interfaces: {interface}"
        text = gnp(f"ingress: [{{{rule}}}]", name="no-web")
        return up.run("apply -f -", stdin=text.replace("projectcalico.org/v3", "ripstop/v1"))

    def importing(port):
        rules = f"-P INPUT DROP\n-A INPUT -p tcp --dport {port} -j ACCEPT\n"
        (tmp_path / "v4").write_text(rules)
        return f"import iptables {tmp_path}/v4 {tmp_path}/v6 --ssh-port=22 --apply"

    (tmp_path / "v6").write_text("-P INPUT DROP\n")
    with Up([]) as up:
        up.start()
        up.until(lambda: up.facts().interfaces)
        assert "no interface with an address matches eht0" in deny_on("[eht0]")
        assert "no interface" not in deny_on("[eth0, lo, ripstop.vx]")
        named = "before the Deny rules of GlobalNetworkPolicy no-web"
        assert named in up.run(importing(80), status=2)
        assert "80/tcp" not in up.run("rules")
        assert named not in up.run(importing(443))
        assert named in up.run(f"{importing(80)} --skip-unsupported")


def test_rules_that_would_govern_no_host_are_refused(netns, tmp_path):
    (tmp_path / "v4").write_text("-P INPUT DROP\n")
    with Up([]) as up:
        up.start("--no-host-endpoint")
        line = f"import iptables {tmp_path}/v4 --skip-unsupported --apply"
        assert "would govern no host" in up.run(line, status=2)


def test_a_dry_run_on_a_fresh_install_needs_no_controller(netns, tmp_path, monkeypatch):
    for module in ("importing", "one_line"):
        monkeypatch.setattr(f"ripstop.cli.{module}.is_fresh", lambda _: True)
    for name in ("v4", "v6"):
        (tmp_path / name).write_text("-P INPUT DROP\n")
    with Host():
        output = run_command(f"import iptables {tmp_path}/v4 {tmp_path}/v6 --dry-run")
    assert "dry run: 4 changed" in output
