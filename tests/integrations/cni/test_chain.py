"""The standard portmap and bandwidth plugins, chained after ours."""

import pytest

from tests.support.cni import call_plugin
from tests.support.documents import manifest
from tests.support.podman import STANDARD_PLUGINS, require
from tests.support.runtime_host import HOST_ADDRESS

pytestmark = pytest.mark.heavy


def chained(host, name, command, inside, result, options):
    config = {"cniVersion": "1.0.0", "name": "net", "type": name}
    config |= {"prevResult": result, "runtimeConfig": options}
    with host.namespace.entered():
        return call_plugin(require(STANDARD_PLUGINS / name), command, config, "c1", inside.path)


def test_portmaps_port_obeys_the_policy(host):
    rule = {"action": "Allow", "protocol": "UDP", "source": {"ports": [4001]}}
    host.apply(
        manifest("GlobalNetworkPolicy", "p", {"selector": "app == 'web'", "ingress": [rule]})
    )
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside, cniVersion="1.0.0", labels={"app": "web"})
    options = {"portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "udp"}]}
    result = chained(host, "portmap", "ADD", inside, result, options)
    with host.socket_in(inside) as listener:
        listener.bind(("", 80))
        for port in (4002, 4001):
            with host.socket_in(host.outside) as sender:
                sender.bind(("", port))
                sender.sendto(str(port).encode(), (HOST_ADDRESS, 8080))
        assert listener.recv(100) == b"4001"
    host.cni("CHECK", "c1", inside, cniVersion="1.0.0", prevResult=result)
    chained(host, "portmap", "DEL", inside, result, options)


def test_bandwidth_finds_the_hosts_end(host):
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside, cniVersion="1.0.0")
    options = {"bandwidth": {"ingressRate": 1_000_000, "ingressBurst": 100_000}}
    result = chained(host, "bandwidth", "ADD", inside, result, options)
    assert "rate 1Mbit" in host.shell(f"tc qdisc show dev {host.links()[0]}")
    host.cni("CHECK", "c1", inside, cniVersion="1.0.0", prevResult=result)
