import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.host import Host, run
from tests.support.updates import host_endpoint, ip_set, policy, rule, tier


def kernel_state():
    return run("""
        nft list tables | grep -i ripstop; iptables-save | grep '^-A\\|RS-'; ipset list -n
        ip route; ip -6 route | grep -v fe80; ip neighbour show nud permanent
        sysctl net.ipv4.conf.calia.route_localnet net.ipv4.conf.calia.proxy_arp
    """)


@pytest.mark.parametrize("backend", ["nftables", "iptables"])
def test_cleanup_removes_all_that_is_ours_and_nothing_else(netns, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATA", str(tmp_path))
    with Host(backend) as host:
        a = host.plumb("a", 1)
        run("iptables -A INPUT -p udp --dport 9 -j DROP; ip route add 10.5.0.0/16 dev calia")
        before = kernel_state()
        host.start(
            ip_set("s", ["10.0.0.0/8"]),
            policy("p", [rule(src_ip_set_ids=["s"])]),
            a.update(tiers=[tier(ingress=["p"])]),
            host_endpoint("h", "eth0"),
        )
        refused = CliRunner().invoke(cli, ["cleanup"])
        assert refused.exit_code == 2 and "stop it first" in refused.output
        assert kernel_state() != before
        host.stop()
        result = CliRunner().invoke(cli, ["cleanup"])
        assert result.exit_code == 0 and "removed the route to 10.0.0.1/32" in result.output
        assert kernel_state() == before
    assert "nothing of Ripstop's" in CliRunner().invoke(cli, ["cleanup"]).output
