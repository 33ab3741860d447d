"""What depends on the guest's kernel: the shield against a flush, and bonds, VLANs and VRFs."""

import json
import time

import pytest

from tests.support.guests.operator import CLOSED, POLICY_FILE, expect_open, host_policy, protect
from tests.support.guests.probes import ANSWERED, DROPPED

AGENT = "$(systemctl show -P MainPID ripstop-up)"


def wait_in(guest, condition):
    guest.run(f"until {condition}; do sleep 0.5; done")


@pytest.mark.short(12)
def test_a_flush_opens_nothing_and_a_killed_agent_leaves_its_rules(guest):
    protect(guest)
    guest.wait_for(CLOSED, DROPPED, patience=1)
    wait_in(guest, "nft list table ip6 ripstop-shield")
    with (
        guest.watch(CLOSED, interval=0.005, patience=1) as ipv4,
        guest.watch(CLOSED, interval=0.02, patience=1, ipv6=True) as ipv6,
    ):
        # Held up, the agent cannot hide a leak by a quick repair.
        guest.run(f"kill -STOP {AGENT}; nft flush ruleset")
        expect_open(guest)
        guest.run(f"kill -CONT {AGENT}")
        guest.wait_for(80, ANSWERED)
        guest.run("systemctl restart nftables; systemctl restart nftables")
        for family in ("ip", "ip6"):
            wait_in(guest, f"nft list chain {family} ripstop witness | grep vmap")
        guest.run("systemctl kill -s KILL ripstop-up; systemctl stop ripstop-up")
        assert "shield" not in guest.run("nft list tables").stdout
        expect_open(guest, 80, 443)
    assert (ipv4.passed, ipv6.passed) == ([], [])


# What rests on the veth `port{n}`. The host is 10.5.N.1, and a namespace at the far end 10.5.N.2.
STACKS = {
    "bond": "link add up{n} type bond; link set port{n} master up{n}",
    "vrf": "link add up{n} type vrf table 5{n}; link set port{n} master up{n}",
    "vlan": "link add link port{n} name up{n} type vlan id 5",
    "bridge on a VLAN on a bond": (
        "link add bond{n} type bond; link set port{n} master bond{n}; link set bond{n} up;"
        "link add up{n} type bridge; link add link bond{n} name tag{n} up type vlan id 5;"
        "link set tag{n} master up{n}"
    ),
    "dummy": "link add up{n} type dummy; address add 10.5.{n}.3/24 dev port{n}",
}
ENDPOINT = """---
apiVersion: projectcalico.org/v3
kind: HostEndpoint
metadata: {{name: stack-{n}, labels: {{stacked: "yes"}}}}
spec: {{node: web-1, interfaceName: {interface}}}
"""
CONNECT = (
    "ip netns exec client timeout 4 bash -c ': </dev/tcp/10.5.{n}.1/{port}' && echo {n}:{port} &"
)


def test_an_endpoint_polices_bonds_vlans_and_vrfs(guest):
    guest.run("sysctl -q net.ipv4.tcp_l3mdev_accept=1; ip netns add client")
    manifests = host_policy(80).replace("has(ripstop/host)", "has(stacked)")
    for n, (kind, lines) in enumerate(STACKS.items()):
        near = f"link add port{n} type veth peer far{n} netns client; {lines.format(n=n)};"
        near += f"link set port{n} up; link set up{n} up;"
        holder, length = f"{'port' if kind == 'vrf' else 'up'}{n}", 32 if kind == "dummy" else 24
        near += f"address add 10.5.{n}.1/{length} dev {holder}"
        far, client = f"link set far{n} up;", f"far{n}"
        if "vlan" in lines:
            far, client = f"{far} link add link far{n} name tag{n} up type vlan id 5;", f"tag{n}"
        guest.run("ip -batch -", stdin=near.replace(";", "\n"))
        far += f"address add 10.5.{n}.2/24 dev {client}"
        guest.run("ip -n client -batch -", stdin=far.replace(";", "\n"))
        manifests += ENDPOINT.format(n=n, interface=f"{'up' if kind == 'dummy' else 'port'}{n}")

    def connections(*ports):
        return {f"{n}:{port}" for n in range(len(STACKS)) for port in ports}

    def wait_until_only(*ports):
        lines = (CONNECT.format(n=n, port=p) for n in range(len(STACKS)) for p in (80, CLOSED))
        script, deadline = "\n".join([*lines, "wait"]), time.monotonic() + 45
        while (found := set(guest.run(script).stdout.split())) != connections(*ports):
            assert time.monotonic() < deadline, sorted(found ^ connections(*ports))

    guest.listen(80, CLOSED)
    wait_until_only(80, CLOSED)
    guest.write(POLICY_FILE, manifests)
    guest.run("systemctl start ripstop-up")
    wait_until_only(80)
    status = json.dumps(json.loads(guest.run("ripstop status --json").stdout))
    assert "stack-4" in status and '"error"' not in status, status
