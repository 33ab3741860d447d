"""Real packets beside rules like kube-proxy's. IPVS does not run: a file stands in for its list."""

import socket

import pytest

from ripstop.host.addresses import pack
from ripstop.kernel.ipvs import virtual_services
from tests.support.host import SILENCE, TIMEOUT, Host, delivered, dropped, passes, run
from tests.support.ipvs import TAKEN, stand_in, stand_in_for_the_match
from tests.support.peers import program
from tests.support.updates import host_endpoint, policy, rule, tier

SERVICE = "10.96.0.1"
NO_ENDPOINTS = f"""-restore --noflush <<END
*filter
:KUBE-SERVICES - [0:0]
:KUBE-EXTERNAL-SERVICES - [0:0]
-A FORWARD -m conntrack --ctstate NEW -m comment --comment "service portals" -j KUBE-SERVICES
-A INPUT -m conntrack --ctstate NEW -j KUBE-EXTERNAL-SERVICES
-A KUBE-SERVICES -d {SERVICE} -p udp --dport 80 -j REJECT
-A KUBE-EXTERNAL-SERVICES -p udp --dport 30080 -m addrtype --dst-type LOCAL -j REJECT
COMMIT
END
"""
HEADER = """IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
"""


@pytest.fixture
def ipvs(tmp_path, monkeypatch):
    monkeypatch.setattr("ripstop.kernel.ipvs.SERVICES", file := tmp_path / "ip_vs")
    stand_in_for_the_match(monkeypatch)
    return lambda *lines: file.write_text(HEADER + "".join(f"{line}\n" for line in lines))


def is_refused(peer, target, seconds):
    with peer.udp(peer.v4) as client:
        client.settimeout(seconds)
        client.connect(target)
        client.send(b"probe")
        with pytest.raises((ConnectionRefusedError, TimeoutError)) as caught:
            client.recv(100)
    return caught.type is ConnectionRefusedError


@pytest.fixture(params=["iptables-nft", pytest.param("iptables-legacy", marks=pytest.mark.heavy)])
def backend(request, netns):
    program(f"{request.param}-restore")
    program("ipset")
    return request.param


def test_a_service_with_no_endpoints_is_rejected(backend):
    with Host(backend) as host:
        a, closed = host.plumb("a", 1), host.plumb("closed", 2)
        host.start(a.update(), closed.update(profile_ids=[]))
        run(f"ip route add default via {host.outside.v4} && {backend} -P FORWARD DROP")
        repairs = host.send().health.repairs
        run(backend + NO_ENDPOINTS)
        assert host.send(check=True).health.repairs == repairs
        assert is_refused(a, (SERVICE, 80), TIMEOUT)
        assert not is_refused(closed, (SERVICE, 80), SILENCE)
        assert dropped(a, host.itself, 30080)
        assert passes(a, host.outside) and passes(a, host.itself)

        run(f"{backend} -D FORWARD 2")
        host.send(check=True)
        run(f"{backend} -F KUBE-SERVICES && {backend} -X KUBE-SERVICES")
        assert passes(a, host.outside)


def test_the_kernels_list_of_services_is_read(ipvs):
    ipvs(
        "TCP  0A600001:01BB rr  persistent 10800 FFFFFFFF",
        "  -> C0000201:192B      Masq    1      0          0",
        "SCTP  [fd00:0000:0000:0000:0000:0000:0000:000a]:7918 rr ",
        "  -> [fd00:0000:0000:0000:0000:0000:0000:000b]:0050      Masq    1      0          0",
        "  -> [fd00:0000:0000:0000:0000:0000:0000:000c]:0050      Masq    0      0          0",
        "UDP  0A600001:0035 rr ",
        "FWM  00000001 rr ",
        "  -> C0000202:192B      Masq    1      0          0",
    )
    assert virtual_services() == {
        (pack(SERVICE), socket.IPPROTO_TCP, 443): {pack("192.0.2.1")},
        (pack("fd00::a"), socket.IPPROTO_SCTP, 31000): {pack("fd00::b"), pack("fd00::c")},
        (pack(SERVICE), socket.IPPROTO_UDP, 53): set(),
    }


def test_a_list_that_cannot_be_read_makes_the_host_unhealthy(host, ipvs, tmp_path):
    run("ip link add kube-ipvs0 type bridge")
    (tmp_path / "ip_vs").mkdir()
    assert "cannot list IPVS's services" in host.start().health.problem
    (tmp_path / "ip_vs").rmdir()
    ipvs()
    assert host.send(check=True).health.healthy


def test_only_a_port_that_ipvs_serves_skips_the_hosts_policy(any_host, ipvs):
    """A socket stands in for the service: its packets take the same way in."""
    host = any_host
    stand_in()
    a = host.plumb("a", 1)
    run(f"ip link add kube-ipvs0 type bridge && ip address add {SERVICE}/32 dev kube-ipvs0")
    endpoint = host_endpoint("h", "eth0", tiers=[tier(ingress=["open"])])
    host.start(policy("open", [rule(udp=31001)]), endpoint, a.update(), workload_to_host="drop")

    def reaches_service(peer, port, seconds):
        with host.itself.udp("0.0.0.0", port) as server, peer.udp(peer.v4) as client:
            return delivered(client, (SERVICE, port), server, seconds)

    for version in (4, 6):
        assert dropped(host.outside, host.itself, 31000, version=version)
        assert passes(host.outside, host.itself, 31001, version=version)
    assert dropped(a, host.itself, 31000)

    ipvs("UDP  C0000201:7918 rr  ", "TCP  C0000201:791A rr  ", "UDP  0A600001:0050 rr  ")
    host.send(check=True)
    assert passes(host.outside, host.itself, 31000)
    assert dropped(host.outside, host.itself, 31002)
    for peer in (a, host.outside):
        assert reaches_service(peer, 80, TIMEOUT) and not reaches_service(peer, 81, SILENCE)

    ipvs()
    host.send(check=True)
    assert dropped(host.outside, host.itself, 31000)


def test_a_backend_on_the_host_is_judged_where_ipvs_sent_the_packet(host, ipvs):
    a = host.plumb("a", 1)
    run(f"ip link add kube-ipvs0 type bridge && ip address add {SERVICE}/32 dev kube-ipvs0")
    ipvs("UDP  0A600001:0050 rr  ")
    ways = tier(ingress=["81"]), tier(egress=["81"])
    host.start(
        policy("81", [rule(udp=81)], [rule(udp=81)]),
        host_endpoint("h", "eth0", tiers=ways[:1]),
        a.update(tiers=ways[1:]),
        workload_to_host="return",
    )
    host.send(check=True)
    for port, is_allowed in ((81, True), (82, False)):
        stand_in(f"udp dport 80 udp dport set {port}")
        for peer in (a, host.outside):
            with host.itself.udp("0.0.0.0", port) as server, peer.udp(peer.v4) as client:
                seconds = TIMEOUT if is_allowed else SILENCE
                assert bool(delivered(client, (SERVICE, 80), server, seconds)) == is_allowed


def test_a_service_at_the_hosts_own_address_is_marked_for_output(any_host, ipvs):
    """As one with an external IP, or with a node port outside the usual range."""
    host = any_host
    stand_in("meta mark & 0x07ff0000 == 0 udp dport 80 drop; meta mark set 0")
    a = host.plumb("a", 1)
    run("ip link add kube-ipvs0 type bridge")
    ipvs("UDP  C0000201:0050 rr  ")
    host.start(a.update())
    host.send(check=True)
    assert passes(a, host.itself, 80) and passes(host.outside, host.itself, 80)


@pytest.mark.parametrize("version", [4, 6])
def test_what_ipvs_sends_on_for_a_service_that_is_not_yet_known_is_dropped(any_host, ipvs, version):
    """A copy that nft sends stands in for IPVS's packet: it has no socket, and passes output."""
    host, ip = any_host, {4: "ip", 6: "ip6"}[version]
    closed = host.plumb("closed", 1)
    ipvs()
    host.start(closed.update(profile_ids=[]))
    backend, service = closed.address(version), (host.itself.address(version), 80)
    send_on = f"udp dport 80 {ip} daddr set {backend} dup to {backend} drop"
    chain = f"chain input {{ type filter hook input priority 99; {send_on}; }}"
    run(f"nft 'table {ip} sender {{ {chain}; }}'")
    assert passes(host.outside, closed, to=service, version=version)

    run("ip link add kube-ipvs0 type bridge")
    host.send(check=True)
    assert dropped(host.outside, closed, to=service, version=version)
    assert passes(host.itself, closed, version=version)
    assert passes(host.itself, closed, version=version, spoof=host.outside.address(version))


def test_iptables_closes_a_service_with_a_backend_on_the_host_and_says_so(backend, ipvs):
    def reaches(port, seconds):
        with host.itself.udp("0.0.0.0", port) as server, a.udp(a.v4) as client:
            return delivered(client, (SERVICE, port), server, seconds)

    remote, local = (f"  -> {each}:0051      Masq    1  0  0" for each in ("0A000009", "C0000201"))
    with Host(backend) as host:
        a = host.plumb("a", 1)
        run(f"ip link add kube-ipvs0 type bridge && ip address add {SERVICE}/32 dev kube-ipvs0")
        ipvs("UDP  0A600001:0050 rr  ", remote, "UDP  0A600001:0052 rr  ", remote)
        host.start(a.update())
        assert host.send(check=True).health.healthy

        # The agent does not know of this backend yet.
        stand_in(f"meta mark set 0; udp dport 80 {TAKEN}")
        assert reaches(82, TIMEOUT) and not reaches(80, SILENCE)

        # Nor that this service is gone, so that its packets stay on the host.
        stand_in("udp dport 82 meta mark set 0")
        assert reaches(82, TIMEOUT) and not reaches(80, SILENCE)

        stand_in()
        assert reaches(80, TIMEOUT)
        ipvs("UDP  0A600001:0050 rr  ", remote, local, "UDP  0A600001:0052 rr  ", remote)
        turn = host.send(check=True)
        assert reaches(82, TIMEOUT) and not reaches(80, SILENCE)
        assert f"{SERVICE} port 80 are dropped" in turn.health.problem
        assert 'backend = "nftables"' in turn.health.problem
        assert turn.enforced and not turn.unfinished

        ipvs("UDP  0A600001:0050 rr  ", remote)
        assert host.send(check=True).health.healthy
        assert reaches(80, TIMEOUT)
