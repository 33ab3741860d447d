"""A revoked host's packets, at the kernel of another host."""

import pytest

from benchmarks.faults.machines import Machine
from tests.support.documents import manifest, texts
from tests.support.one_host import OneHost

pytestmark = pytest.mark.heavy


def test_it_is_denied_whatever_allows_it(netns):
    rule = {"action": "Allow", "protocol": "UDP", "destination": {"ports": [1002]}}
    early = {"selector": "all()", "applyOnForward": True, "ingress": [rule]}
    with OneHost() as site:
        site.client = Machine(site.topology, site.folder, "peer", "192.0.2.3")
        peer = {"node": "peer", "interfaceName": "eth0", "expectedIPs": ["192.0.2.3"]}
        site.run(f"credentials issue peer --role node -o {site.folder}/first.pem")
        site.admin.apply(
            texts(
                manifest("HostEndpoint", "peer", peer),
                manifest("GlobalNetworkPolicy", "early", early | {"preDNAT": True}),
            )
        )
        site.until_open(1001, 1002)
        site.run("credentials revoke node peer")
        site.until_open()
        peer, site.client = site.client, site.controller
        assert site.open_ports() == (1001, 1002)
        site.client = peer
        site.run(f"credentials issue peer --role node -o {site.folder}/second.pem")
        site.until_open(1001, 1002)
