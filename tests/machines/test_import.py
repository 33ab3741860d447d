"""The real ufw and the real firewalld against their imported policies, by the same probes."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from tests.support.guests.guest import GATEWAY, GATEWAY6, OFFICE, STRANGER
from tests.support.guests.operator import POLICY_FILE
from tests.support.guests.probes import ANSWERED, DROPPED, REFUSED, UNREACHABLE

PORTS = (22, 53, 80, 113, 443, 5432, 6003, 8080, 9000)
LIMITED = 2525
UFW = f"""
ufw deny from {STRANGER} to any port 443 comment 'a scanner'
ufw allow 'WWW Full'
ufw allow log 53
ufw reject 113
ufw allow from 198.51.100.0/24
ufw allow in on eth0 to any port 6000:6007 proto udp
ufw allow in on eth1
ufw limit {LIMITED}/tcp
ufw --force enable
"""
ZONES = {
    "public": f"""<zone>
        <service name="ssh"/><service name="dhcpv6-client"/><service name="dns"/>
        <port port="6000-6007" protocol="udp"/><port port="8080" protocol="tcp"/>
        <rule family="ipv4"><source address="{STRANGER}"/><service name="ssh"/><drop/></rule>
        <rule family="ipv4">
          <source address="{STRANGER}" invert="True"/><service name="https"/><accept/>
        </rule>
        <rule family="ipv6" priority="-1"><port port="53" protocol="udp"/><drop/></rule>
        <rule priority="1"><port port="8080-9000" protocol="tcp"/><drop/></rule>
        <rule family="ipv6"><icmp-type name="echo-request"/><drop/></rule>
        </zone>""",
    "work": """<zone target="DROP">
        <source address="198.51.100.0/24"/><service name="postgresql"/></zone>""",
    "trusted": '<zone target="ACCEPT"><interface name="eth1"/></zone>',
}
PATIENCE = 6


def ping(guest, source):
    is_ipv6 = ":" in source
    family, protocol = (socket.AF_INET6, 58) if is_ipv6 else (socket.AF_INET, 1)
    with socket.socket(family, socket.SOCK_RAW, protocol) as raw:
        raw.bind((source, 0))
        raw.connect((guest.address6 if is_ipv6 else guest.address, 0))
        raw.send(bytes([128, 0, 0, 0] if is_ipv6 else [8, 0, 0xF7, 0xFF]) + bytes(4))
        while select.select([raw], [], [], PATIENCE)[0]:
            packet = raw.recv(2000)
            if packet[0] == 129 if is_ipv6 else packet[20] == 0:
                return ANSWERED
    return DROPPED


def survey(guest):
    def probe(source, protocol, port):
        if protocol == "ping":
            return ping(guest, source)
        how = {"ipv6": ":" in source, "udp": protocol == "udp", "patience": PATIENCE}
        outcome = guest.probe(port, source=source, **how)
        return REFUSED if outcome == UNREACHABLE else outcome  # Rejected, by whichever message.

    sources = (GATEWAY, OFFICE, STRANGER, GATEWAY6)
    probes = [*product(sources, ("tcp", "udp"), PORTS), *product(sources, ["ping"], [0])]
    with ThreadPoolExecutor(40) as pool:
        return dict(zip(probes, pool.map(lambda each: probe(*each), probes), strict=True))


def is_limited(guest):
    def admits(patience):
        return guest.probe(LIMITED, source=STRANGER, patience=patience) == ANSWERED

    return all(admits(30) for _ in range(5)) and not all(admits(2) for _ in range(5))


def test_imported_policy_answers_as_ufw_and_firewalld_do(guest):
    guest.listen(*PORTS, LIMITED)
    guest.run(
        "sysctl net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratelimit=0 net.ipv4.icmp_msgs_burst=999"
    )
    guest.run(UFW, timeout=300)
    by_ufw = survey(guest)
    assert is_limited(guest)
    from_ufw = guest.run("ripstop import ufw").stdout
    guest.run("ufw disable")

    for name, zone in ZONES.items():
        guest.write(f"/etc/firewalld/zones/{name}.xml", zone)
    guest.run("systemctl start firewalld")
    guest.wait_for(9000, DROPPED, patience=2)
    guest.wait_for(80, DROPPED, source=OFFICE, patience=2)
    guest.wait_for(8080, ANSWERED)
    guest.run("firewall-cmd --state")
    by_firewalld = survey(guest)
    from_firewalld = guest.run("ripstop import firewalld").stdout
    guest.run("systemctl stop firewalld")
    assert set(by_ufw.values()) == set(by_firewalld.values()) == {ANSWERED, REFUSED, DROPPED}
    assert set(survey(guest).values()) == {ANSWERED}

    guest.write(POLICY_FILE, from_ufw)
    guest.run("systemctl start ripstop-up")
    guest.wait_for(113, REFUSED)
    assert survey(guest) == by_ufw
    assert is_limited(guest)
    guest.write(POLICY_FILE, from_firewalld)
    guest.wait_for(80, REFUSED)
    assert survey(guest) == by_firewalld
