import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ripstop.agent.ssh import configured_ports
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.host.ssh_sources import Failsafes
from ripstop.kernel import failsafe_table
from ripstop.kernel.controller_ports import announce
from ripstop.policy.failsafes import NEIGHBOUR_DISCOVERY
from ripstop.rules.compiler import endpoint_chains
from tests.support.updates import host_endpoint, ip_set, policy, rule, tier

LISTENER = """
import pathlib, socket, sys
pathlib.Path("/proc/self/comm").write_text(sys.argv[1])
server = socket.create_server(("", int(sys.argv[2])))
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def listening(name, port):
    command = [sys.executable, "-c", LISTENER, name, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


def reachable(host, port, seconds):
    with host.outside.namespace.entered(), socket.socket() as client:
        client.settimeout(seconds)
        return client.connect_ex((host.itself.v4, port)) == 0


def test_the_port_that_sshd_listens_on_stays_open_also_when_it_moves(host):
    with listening("sshd", 2201), listening("httpd", 8080):
        host.start(host_endpoint("h", "eth0"))
        assert reachable(host, 2201, 20) and not reachable(host, 8080, 0.1)
    host.send(check=True)
    with listening("sshd", 2201):
        assert reachable(host, 2201, 20)
    with listening("sshd", 2202), listening("httpd", 2201):
        host.send(check=True)
        assert reachable(host, 2202, 20) and not reachable(host, 2201, 0.1)


def test_a_session_outlives_the_move_of_its_server(host):
    with listening("sshd", 2201):
        host.start(host_endpoint("h", "eth0"))
    with socket.create_server(("", 2201)) as server, host.outside.namespace.entered():
        client = socket.create_connection((host.itself.v4, 2201), 20)
        session = server.accept()[0]
    with listening("sshd", 2202):
        with client, session:
            host.send(check=True)
            assert reachable(host, 2202, 20)
            session.send(b"x")
            assert client.recv(1) == b"x"
        host.send(check=True)
        assert host.engine.kernel.rules.settings.ssh_ports == (2202,)


@pytest.mark.parametrize("flavour", ["tiers", "pre_dnat_tiers"])
def test_an_endpoint_in_error_keeps_ssh_restricted(any_host, flavour):
    host, here, elsewhere = any_host, ["192.0.2.2/32"], ["198.51.100.0/24"]
    endpoint = host_endpoint("h", "eth0", **{flavour: [tier("t", ["missing", "ssh"])]})
    with socket.create_server(("", 22)), socket.create_server(("", 80)):
        host.start(endpoint, ssh_ports=(22,))
        for rules, gets_in in (
            ([rule(tcp=22, src_nets=elsewhere)], False),
            ([rule(tcp=22, src_nets=here), rule(tcp=80)], True),
            ([rule("deny", src_nets=here)], False),
            ([rule("deny", src_nets=elsewhere)], True),
            ([rule("deny", tcp=22)], True),  # The missing policy may have had the Allow.
        ):
            host.send(policy("ssh", rules))
            assert host.statuses["h"].status == "error"
            assert reachable(host, 22, 20 if gets_in else 0.1) == gets_in, rules
            assert not reachable(host, 80, 0.1)


def stand_in(host):
    """Leaves the host as a boot does at which only `nft` can run."""
    script = failsafe_table.script(Failsafes.of(host.engine.kernel.rules))
    host.stop()
    subprocess.run(["nft", "-f", "-"], input=f"flush ruleset\n{script}", text=True, check=True)


@pytest.mark.parametrize("interface", ["eth0", "*"])
def test_the_nft_script_keeps_ssh_restricted_unless_nobody_could_get_in(host, interface):
    here, elsewhere = ["192.0.2.2/32"], ["198.51.100.0/24", "203.0.113.7/32"]
    office = rule(tcp=22, src_nets=elsewhere)
    endpoint = host_endpoint("h", interface, tiers=[tier("t", ["ssh"])])
    sets = ip_set("here", [*here, "2001:db8::/32"]), ip_set("elsewhere", elsewhere)
    with socket.create_server(("", 22)):
        for rules, gets_in in (
            ([], True),
            ([office, rule(tcp=80)], False),
            ([office, rule(tcp=22, src_ip_set_ids=["here"])], True),
            ([rule(tcp=22, src_ip_set_ids=["elsewhere"])], False),
            ([rule(tcp=22, not_src_nets=here)], False),
            ([rule("deny", src_nets=here)], False),
            ([rule("deny", src_nets=elsewhere), rule("deny")], True),
            ([rule(src_nets=here), rule("deny", src_nets=["192.0.2.0/24"])], True),
            ([rule("deny", src_nets=here, interfaces=["wg0"])], True),
            ([rule("deny", tcp=22), office], True),
        ):
            failsafe_table.remove()
            host.start(*sets, policy("ssh", rules), endpoint, ssh_ports=(22,))
            stand_in(host)
            assert reachable(host, 22, 20 if gets_in else 0.1) == gets_in, rules


def test_the_nft_script_restricts_ssh_at_an_address_on_lo(host):
    host.itself.run("ip address add 10.9.0.1/32 dev lo")
    endpoint = host_endpoint("h", expected_ipv4_addrs=["10.9.0.1"], tiers=[tier("t", ["ssh"])])
    host.start(policy("ssh", [rule("deny", src_nets=["192.0.2.2/32"])]), endpoint, ssh_ports=(22,))
    stand_in(host)
    with socket.create_server(("", 22)):
        assert reachable(host, 22, 20)
        host.itself.v4 = "10.9.0.1"
        assert not reachable(host, 22, 0.1)


def test_the_model_knows_all_the_neighbour_discovery_that_passes():
    assert {each.port for each in NEIGHBOUR_DISCOVERY} >= set(endpoint_chains.NEIGHBOUR_DISCOVERY)


@pytest.mark.parametrize("sign", ["KUBELET", "NODE_HOME"])
def test_a_kubernetes_node_keeps_its_control_plane_open(host, tmp_path, monkeypatch, sign):
    monkeypatch.setattr(f"ripstop.agent.control_plane.{sign}", tmp_path / "pods")
    host.start(host_endpoint("h", "eth0"))
    with socket.create_server(("", 6443)), socket.create_server(("", 8080)):
        assert not reachable(host, 6443, 0.1)
        (tmp_path / "pods").mkdir()
        host.send(check=True)
        assert reachable(host, 6443, 20) and not reachable(host, 8080, 0.1)
        stand_in(host)
        assert reachable(host, 6443, 20) and not reachable(host, 8080, 0.1)


def test_a_node_keeps_the_port_of_its_own_api_server_open(host, tmp_path, monkeypatch):
    monkeypatch.setattr("ripstop.agent.control_plane.KUBELET", tmp_path)
    with listening("kube-apiserver", 8443), listening("nginx", 443):
        host.start(host_endpoint("h", "eth0"))
        assert reachable(host, 8443, 20) and not reachable(host, 443, 0.1)
    host.send(check=True)
    with listening("kube-apiserver", 8443):
        assert reachable(host, 8443, 20)
    with listening("nginx", 8443):
        host.send(check=True)
        assert not reachable(host, 8443, 0.1)


def test_at_boot_the_api_servers_port_is_the_one_in_its_manifest(host, tmp_path, monkeypatch):
    for name in ("KUBELET", "STATIC_PODS"):
        monkeypatch.setattr(f"ripstop.agent.control_plane.{name}", tmp_path)
    flags = "    - --secure-port=8443\r\n    # - --secure-port=443\r\n"
    (tmp_path / "kube-apiserver.yaml").write_text(flags)
    host.start(host_endpoint("h", "eth0"))
    host.stop()
    with socket.create_server(("", 8443)), socket.create_server(("", 443)):
        assert reachable(host, 8443, 20) and not reachable(host, 443, 0.1)


async def test_the_port_of_a_controller_on_this_host_stays_open(host):
    host.start(host_endpoint("h", "eth0"), failsafe_preset="none")
    with socket.create_server(("", 7443)):
        assert not reachable(host, 7443, 0.1)
        async with announce("in", 7443):
            host.send(check=True)
        assert reachable(host, 7443, 20)


def test_ports_are_read_from_sshds_and_systemds_files(tmp_path):
    files = {
        "etc/ssh/sshd_config": "#Port 22\r\n  port=2201\r\nListenAddress ::1\nPort 99999\n",
        "etc/ssh/sshd_config.d/a.conf": "ListenAddress [::]:2202\nListenAddress 10.0.0.1:2203\n",
        "etc/systemd/system/ssh.socket.d/b.conf": "ListenStream=\nListenStream=0.0.0.0:2204\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert configured_ports(tmp_path) == {2201, 2202, 2203, 2204}


@pytest.mark.parametrize(
    ("text", "failsafe"),
    [
        ("22", Failsafe("tcp", 22)),
        (" UDP:53", Failsafe("udp", 53)),
        ("tcp:10.0.0.1:22", Failsafe("tcp", 22, "10.0.0.1/32")),
        ("tcp:[FD00::/8]:22", Failsafe("tcp", 22, "fd00::/8")),
    ],
)
def test_failsafes_are_written_as_for_felix(text, failsafe):
    assert Failsafe.parse(text) == failsafe


@pytest.mark.parametrize("text", ["", "tcp", "icmp:1", "tcp:0", "tcp:65536", "tcp:here:22"])
def test_a_bad_failsafe_is_refused(text):
    with pytest.raises(ValueError):
        Failsafe.parse(text)


@pytest.mark.parametrize(
    "setting",
    [
        {"backend": "bpf"},
        {"failsafe_preset": "all"},
        {"interface_prefixes": ("",)},
        {"workload_to_host": "maybe"},
        {"mark_mask": 1},
        {"check_interval": 0},
    ],
)
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(ValueError):
        DataplaneSettings(**setting)
