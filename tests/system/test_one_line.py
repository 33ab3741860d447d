"""One-line rules under `ripstop up`, with real packets."""

import socket
from contextlib import ExitStack

import pytest

from tests.support.up import Up

OFFICE, STRANGER, STRANGER6 = "198.51.100.7", "203.0.113.7", "2001:db8:bad::7"


def hits(up):
    return {each["rule"]: each["hits"] for each in up.ask("rules")["rules"]}


@pytest.mark.parametrize("backend", ["nftables", "iptables-nft"])
def test_from_an_open_host_to_a_protected_one(netns, backend):
    with Up([OFFICE, STRANGER, STRANGER6]) as up, ExitStack() as stack:
        for port in (80, 2201, 5432, 8080):
            server = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
            stack.enter_context(server)
        up.start(f"--backend={backend}", "--ssh-port=2201")

        up.run("deny 25/tcp --out")
        up.run("rules delete 1")
        assert "add --out" in up.run(f"deny 25 --to {STRANGER}", status=2)
        up.run("allow 5353/udp --to 224.0.0.251")
        up.run(f"allow ssh 5432/tcp --from {OFFICE}")
        assert up.connects(OFFICE, 2201, 30) and up.connects(STRANGER, 8080, 30)
        assert not up.connects(STRANGER, 2201, 0.2) and not up.connects(STRANGER6, 5432, 0.2)
        assert up.ask("status")["hosts"][0]["protected"] is False

        assert "This closes tcp/8080. " in up.run("protect 80/tcp", status=2)
        up.run("protect 80/tcp --yes")
        up.run("reject 113/tcp")
        for source in (STRANGER, STRANGER6):
            assert up.connects(source, 80, 30) and not up.connects(source, 8080, 0.2)
        assert not up.connects(STRANGER, 113, 30)
        assert up.ask("status")["hosts"][0]["protected"] is True

        # The counts outlast other changes.
        up.run("allow 81/tcp")
        expected = {"allow 80/tcp": 2, "reject 113/tcp": 1, "allow 81/tcp": 0}
        up.until(lambda: hits(up).items() >= expected.items() and hits(up)["default deny"] >= 2)

        numbers = {each["rule"]: str(each["number"]) for each in up.ask("rules")["rules"]}
        assert "--unprotect h" in up.run(f"rules delete {numbers['default deny']}", status=2)
        allows = (number for rule, number in numbers.items() if rule.startswith("allow"))
        up.run(f"rules delete {' '.join(allows)}")
        assert not up.connects(STRANGER, 80, 0.2) and not up.connects(STRANGER, 8080, 0.2)
