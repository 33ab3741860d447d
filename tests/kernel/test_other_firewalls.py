"""What we make of another firewall's rules, against what the kernel does with them."""

import random
import socket
from ipaddress import ip_address

import pytest

from ripstop.agent.other_firewalls import OtherFirewalls
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.kernel.controller_ports import announce
from ripstop.kernel.other_firewalls.blockages import find_blockages
from ripstop.kernel.other_firewalls.cures import can_cure
from ripstop.kernel.other_firewalls.firewalld import read_listing
from ripstop.kernel.other_firewalls.listing import other_tables
from ripstop.kernel.other_firewalls.tables import Fate, Packet
from tests.support.host import Host, dropped, passes, run

# Each as iptables and nft write it.
MATCHES = [
    ("", ""),
    ("-i eth0", "iifname eth0"),
    ("! -i eth+", 'iifname != "eth*"'),
    ("-i lo", "iif lo"),
    ("-s 192.0.2.0/24", "ip saddr 192.0.2.0/24"),
    ("! -s 192.0.2.2", "ip saddr != { 192.0.2.2, 10.0.0.0/8 }"),
    ("-d 10.0.0.0/8", "ip daddr 10.0.0.1-10.0.0.9"),
    ("-p udp --dport 80", "udp dport 80"),
    ("-p tcp --dport 80", "tcp dport != 81"),
    ("-p udp -m multiport --dports 22,81:90", "udp dport { 22, 81-90 }"),
    ("-p udp ! --dport 80", "meta l4proto udp th dport != 80"),
    ("-m conntrack --ctstate ESTABLISHED,RELATED", "ct state established,related"),
    ("-m conntrack --ctstate NEW", "ct state { new, untracked }"),
    ("-m conntrack --ctstate DNAT", "ct status dnat"),
    ("-m addrtype --dst-type LOCAL", "meta nfproto ipv4"),
    ('-m comment --comment "a -j DROP"', "ip6 saddr != ::1"),
]
VERDICTS = [("-j ACCEPT", "accept"), ("-j DROP", "drop"), ("-j RETURN", "return"), ("", "counter")]
CALLS = [("-j inner", "jump inner"), ("-g inner", "goto inner")] * 2


def load_random_rules(chance, program, path):
    def rules(verdicts):
        side = program == "nft"
        return [f"{chance.choice(MATCHES)[side]} {chance.choice(verdicts)[side]}" for _ in range(4)]

    policy, outer, inner = (
        chance.choice(["accept", "drop"]),
        rules(VERDICTS + CALLS),
        rules(VERDICTS),
    )
    if program == "nft":
        lines = [
            "flush ruleset",
            "table inet wall {",
            "chain inner {",
            *inner,
            "}",
            "chain outer {",
        ]
        lines += [f"type filter hook input priority 0; policy {policy};", *outer, "}", "}"]
    else:
        lines = ["*filter", f":INPUT {policy.upper()}", ":inner -"]
        lines += [*(f"-A INPUT {r}" for r in outer), *(f"-A inner {r}" for r in inner), "COMMIT"]
    path.write_text("\n".join(lines) + "\n")
    run(f"nft -f {path}" if program == "nft" else f"{program}-restore {path}")


@pytest.mark.parametrize("program", ["nft", "iptables-nft", "iptables-legacy"])
def test_the_walk_agrees_with_the_kernel(netns, tmp_path, program):
    chance, seen = random.Random(program), set()
    with Host() as host:
        ends = {"source": ip_address(host.outside.v4), "destination": ip_address(host.itself.v4)}
        for _ in range(25):
            load_random_rules(chance, program, tmp_path / "rules")
            [table] = other_tables()
            [chain] = (each for each in table.base_chains if each.hook == "input")
            for port in (80, 81):
                fate, _ = table.fate(chain, Packet(4, "input", "udp", port, "eth0", **ends))
                check = {Fate.PASSES: passes, Fate.DROPPED: dropped}[fate]
                assert check(host.outside, host.itself, port), (tmp_path / "rules").read_text()
                seen.add(fate)
    assert seen == {Fate.PASSES, Fate.DROPPED}


def blocked(**settings):
    return {each.traffic.name: each for each in find_blockages(DataplaneSettings(**settings))}


async def test_the_controllers_port_is_cured_only_if_no_rule_is_meant_for_it(netns):
    name = "the controller's port (tcp/7643)"
    run("iptables -N ufw-user-input; iptables -A INPUT -j ufw-user-input; iptables -P INPUT DROP")
    with Host(), socket.create_server(("0.0.0.0", 7643)):
        async with announce("in", 7643):
            assert blocked()[name].is_problem and can_cure(blocked()[name])
            run("iptables -A ufw-user-input -p tcp --dport 7643 -j DROP")
            assert blocked()[name].is_problem and not can_cure(blocked()[name])
            run("iptables -I ufw-user-input -s 10.0.0.0/8 -p tcp --dport 7643 -j ACCEPT")
            assert not blocked()[name].is_problem and not can_cure(blocked()[name])
            run("iptables -I ufw-user-input -i eth0 -p tcp --dport 7643 -j ACCEPT")
            assert name not in blocked()


def test_vxlan_is_tried_with_each_peer_and_the_controller_with_its_address(netns):
    name = "VXLAN (udp/4789)"
    with Host():
        run("iptables -A INPUT -s 192.0.2.2 -j ACCEPT; iptables -P INPUT DROP")
        assert name not in blocked()
        run(f"ip link add {OVERLAY_DEVICE} type vxlan id 4082 local 192.0.2.1 dstport 4789")
        run(f"bridge fdb add 66:00:00:00:00:02 dev {OVERLAY_DEVICE} dst 192.0.2.2")
        assert name not in blocked()
        run(f"bridge fdb add 66:00:00:00:00:03 dev {OVERLAY_DEVICE} dst 192.0.2.3")
        assert blocked()[name].is_problem
        run("iptables -P OUTPUT DROP")
        way = (Failsafe("tcp", 7000, "192.0.2.2"),)
        found = blocked(controllers=("192.0.2.2",), failsafe_outbound=way)
        assert {f"outgoing {name}", "connections to the controller (tcp/7000)"} <= found.keys()


def test_a_controllers_service_with_no_endpoints_is_no_blockage(netns):
    """Or each agent would be unready while the controller is updated, and all replaced at once."""
    way = (Failsafe("tcp", 7643, "10.96.0.5"),)
    refusal = "-d 10.96.0.5 -p tcp --dport 7643 -j REJECT"
    with Host():
        run("iptables -N KUBE-SERVICES; iptables -A OUTPUT -j KUBE-SERVICES")
        run(f"iptables -A KUBE-SERVICES {refusal}")
        assert not blocked(controllers=("10.96.0.5",), failsafe_outbound=way)
        run(f"iptables -A OUTPUT {refusal}")
        assert blocked(controllers=("10.96.0.5",), failsafe_outbound=way)


async def test_the_agent_logs_a_blockage_once_while_it_has_workloads(netns, caplog):
    watcher = OtherFirewalls(DataplaneSettings())
    run("iptables -N DOCKER-USER; iptables -P FORWARD DROP")
    with Host() as host:
        await watcher.look()
        assert watcher.problem == ""
        host.start(host.plumb("a", 1).update())
        await watcher.look()
        await watcher.look()
        assert watcher.problem == "Docker drops workloads' traffic: run `ripstop doctor --fix`"
        assert caplog.messages.count(watcher.problem) == 1
        run("iptables -P FORWARD ACCEPT")
        await watcher.look()
        assert (watcher.problem, watcher.notice) == ("", "")


def test_firewallds_listing_is_read_whatever_its_order_and_state():
    rule = 'rule family="ipv6" source address="::1" accept'
    text = (
        f"public (default, active)\n  services: ssh http\n  ports: \n  rich rules: \n\t{rule}\n\n"
    )
    assert read_listing(text) == {"public": {"services http", "services ssh", rule}}
