"""Real Docker beside Ripstop, whichever of the two turns forwarding on."""

import subprocess

import pytest

from tests.support.guests import probes
from tests.support.guests.guest import GATEWAY
from tests.support.guests.operator import POLICY_FILE, host_policy
from tests.support.guests.probes import ANSWERED, DROPPED

BEHIND, WORKLOAD, CONTAINER = "172.30.0.2", "10.146.0.80", "172.17.0.2"
ECHO = "nc -ll -p 7 -e /bin/busybox cat"

PRIVATE_NETWORK = f"""
ip netns add behind
ip link add back0 up type veth peer name eth0 netns behind
ip address add 172.30.0.1/24 dev back0
ip -n behind -batch - <<<'link set eth0 up
address add {BEHIND}/24 dev eth0
route add default via 172.30.0.1'
systemd-run ip netns exec behind busybox {ECHO}
"""
DOCKER = f"""
systemctl start docker
tar -c /bin/busybox | docker import - busybox
docker run -d --restart always --stop-timeout 0 -p 80:7 -p 8080:7 busybox /bin/busybox {ECHO}
"""


def start_workload(guest):
    guest.write(POLICY_FILE, host_policy(80, 443))
    guest.run("systemctl start ripstop-up")
    guest.run(
        "systemd-run -p Restart=on-failure -p RestartSec=1 "
        f"ripstop run --ip {WORKLOAD} -p 443:7 -p 8443:7 -- busybox {ECHO}"
    )


@pytest.mark.timeout(400)
@pytest.mark.parametrize("first", ["ripstop", "docker"])
def test_both_work_and_neither_gets_round_the_hosts_policy(guest, first):
    guest.run(PRIVATE_NETWORK)
    for address in (BEHIND, WORKLOAD, CONTAINER):
        subprocess.run(["ip", "route", "add", address, "via", guest.address], check=True)
    if first == "ripstop":
        start_workload(guest)
        guest.wait_for(443, ANSWERED)
    guest.run(DOCKER)
    if first == "docker":
        start_workload(guest)
        guest.run(
            "until journalctl -u ripstop-up | grep 'Docker drops workloads'; do sleep 1; done"
        )
        assert guest.probe(443, patience=2) == DROPPED
        guest.run("ripstop doctor --fix")
        guest.wait_for(443, ANSWERED)
        # As after a reboot, the rules are gone when Docker starts.
        guest.run("systemctl stop docker; iptables -F FORWARD")
        assert guest.probe(443, patience=2) == DROPPED
        guest.run("systemctl start docker")

    guest.wait_for(80, ANSWERED)
    assert guest.probe(443, patience=30) == ANSWERED
    assert [guest.probe(port, patience=2) for port in (8080, 8443)] == [DROPPED] * 2
    for address in (BEHIND, WORKLOAD, CONTAINER):
        assert probes.probe(address, 7, patience=2) == DROPPED, address
    guest.run(f"docker run --rm busybox /bin/busybox ping -c 1 -w 30 {GATEWAY}")
    assert guest.run(f"echo hello | socat -t 5 - tcp:{BEHIND}:7").stdout == "hello\n"
    if first == "docker":
        guest.run("systemctl stop ripstop-up; ripstop cleanup")
        assert "cali" not in guest.run("iptables -S; systemctl cat docker").stdout
