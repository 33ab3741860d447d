"""Real IPVS, set up as kube-proxy does it, with a backend on the host's own network."""

import socket
import struct
import time

import pytest

from tests.support.guests.operator import CLOSED, POLICY_FILE, SETTINGS_FILE, host_policy, status_of
from tests.support.guests.probes import ANSWERED, DROPPED

SERVICE, FAR = "10.96.0.1", "10.5.0.2"
OPEN, NEW, OWN = 80, 443, 31000
TO_OPEN, TO_CLOSED, TO_FAR, LATE = 30001, 30002, 30003, 30004
AGENT = "$(systemctl show -P MainPID ripstop-up)"
# From linux/ip_vs.h.
SET_ADD, SET_ADD_DESTINATION, SET_DELETE_DESTINATION = 1154, 1159, 1160
NETWORK = f"""
modprobe -a ip_vs ip_vs_rr; sysctl -q net.ipv4.vs.conntrack=1 net.ipv4.ip_forward=1
ip netns add far
ip -batch - <<<'link add kube-ipvs0 type dummy
address add {SERVICE}/32 dev kube-ipvs0
link add near up type veth peer far netns far
address add 10.5.0.1/24 dev near'
ip -n far -batch - <<<'link set far up
address add {FAR}/24 dev far
route add default via 10.5.0.1'
ip netns exec far busybox httpd -p {OPEN}
"""


def ipvs(guest, *commands):
    """Each is an option, a service's address and port, and perhaps a backend's."""
    lines = ["import _socket", "control = _socket.socket(2, 3, 255)"]
    for option, (address, port), *backends in commands:
        at = socket.inet_aton(address), socket.htons(port)
        data = struct.pack("H2x4sHI16s3I", socket.IPPROTO_TCP, *at, 0, b"rr", 0, 0, 0)
        for address, port in backends:
            data += struct.pack("4sH4I", socket.inet_aton(address), socket.htons(port), 0, 1, 0, 0)
        lines.append(f"control.setsockopt(0, {option}, {data})")
    guest.run("python3 -IS -", stdin="\n".join(lines))


def serve(guest, services):
    for service, backend in services.items():
        ipvs(guest, (SET_ADD, service), (SET_ADD_DESTINATION, service, backend))


def until_state(guest, state):
    deadline = time.monotonic() + 120
    while (host := status_of(guest)["hosts"][0])["state"] != state:
        assert time.monotonic() < deadline, host
    return host


def start(guest, backend):
    guest.listen(OPEN, OWN, CLOSED)
    guest.run(NETWORK)
    serve(guest, {(guest.address, TO_FAR): (FAR, OPEN)})
    guest.run(f"""sed -i '/^\\[up]/a backend = "{backend}"' {SETTINGS_FILE}""")
    guest.write(POLICY_FILE, host_policy(OPEN, NEW, OWN, LATE))
    guest.run("systemctl start ripstop-up")
    guest.wait_for(CLOSED, DROPPED, patience=1)
    guest.wait_for(TO_FAR, ANSWERED)
    until_state(guest, "healthy")


def serve_from_the_host(guest):
    """The agent is left held up, so that it cannot know of these services."""
    here = guest.address
    services = {(here, TO_OPEN): OPEN, (here, TO_CLOSED): CLOSED, (here, LATE): CLOSED}
    services[SERVICE, 443] = OPEN
    guest.run(f"kill -STOP {AGENT}")
    serve(guest, {service: (here, port) for service, port in services.items()})


def the_rest_is_served(guest):
    for port in (OPEN, OWN, TO_FAR):
        assert guest.probe(port, patience=30) == ANSWERED, port
    guest.run(f"timeout 30 bash -c ': </dev/tcp/{SERVICE}/443'")


def test_nftables_judges_a_call_at_the_backends_port(guest):
    start(guest, "nftables")
    with guest.watch(TO_CLOSED, interval=0.1) as closed:
        serve_from_the_host(guest)
        assert guest.probe(LATE) == DROPPED
        guest.run(f"kill -CONT {AGENT}")
        guest.wait_for(TO_OPEN, ANSWERED)
        assert guest.probe(LATE) == DROPPED
    assert not closed.passed
    the_rest_is_served(guest)
    until_state(guest, "healthy")


@pytest.mark.parametrize("backend", ["nftables", "iptables-nft"])
def test_a_new_service_at_the_hosts_address_waits_until_it_can_be_judged(guest, backend):
    start(guest, backend)
    guest.run(f"kill -STOP {AGENT}")
    serve(guest, {(guest.address, NEW): (FAR, OPEN)})
    assert guest.probe(NEW) == DROPPED
    guest.run(f"timeout 30 bash -c ': </dev/tcp/{guest.address}/{NEW}'")
    guest.run(f"kill -CONT {AGENT}")
    guest.wait_for(NEW, ANSWERED)


@pytest.mark.parametrize("backend", ["iptables-nft", "iptables-legacy"])
def test_iptables_drops_such_calls_and_names_the_cure(guest, backend):
    start(guest, backend)
    with guest.watch(TO_CLOSED, interval=0.1) as closed:
        serve_from_the_host(guest)
        # Input lets these two in: one port is allowed, and the other is known as a service.
        far, near = (FAR, OPEN), (guest.address, CLOSED)
        moved = guest.address, TO_FAR
        ipvs(guest, (SET_DELETE_DESTINATION, moved, far), (SET_ADD_DESTINATION, moved, near))
        assert [guest.probe(port) for port in (LATE, TO_FAR)] == [DROPPED, DROPPED]
        guest.run(f"{backend}-save -c -t nat | grep '^.[1-9].*--ipvs'")
        ipvs(guest, (SET_DELETE_DESTINATION, moved, near), (SET_ADD_DESTINATION, moved, far))

        guest.run(f"kill -CONT {AGENT}")
        note = until_state(guest, "unhealthy")["note"]
        assert f"{SERVICE} port 443 and 3 more" in note and 'backend = "nftables"' in note
        assert [guest.probe(port) for port in (LATE, TO_OPEN)] == [DROPPED, DROPPED]
        the_rest_is_served(guest)

        guest.run(f"sed -i s/{backend}/nftables/ {SETTINGS_FILE}; systemctl restart ripstop-up")
        guest.wait_for(TO_OPEN, ANSWERED)
        until_state(guest, "healthy")
    assert not closed.passed
