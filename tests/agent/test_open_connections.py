"""A connection that the present policy denies does not go on, and no other is disturbed."""

import select
import socket
from contextlib import ExitStack, suppress

import pytest

from ripstop.host.addresses import FAMILIES
from ripstop.host.marks import Marks
from ripstop.messages.names import FREED
from tests.agent.test_forwarding import bridged_network
from tests.support.host import SILENCE, TIMEOUT, Flow, delivered, run
from tests.support.updates import host_endpoint, ip_set, policy, rule, tier
from tests.support.wire import _checksum

ANYTHING = [rule()]
BITS = Marks(0xFFFF0000).connection
STAMPS = [BITS.stamp(number) for number in range(BITS.generations)]
FEW_GENERATIONS = 0xFF000000


class Stream(ExitStack):
    """A TCP connection whose server goes on listening."""

    def __init__(self, source, destination, port, version=4, to=None):
        super().__init__()
        family = socket.AF_INET if version == 4 else socket.AF_INET6
        address = destination.address(version), port
        with destination.namespace.entered():
            listener = self.enter_context(socket.create_server(address, family=family))
        with source.namespace.entered():
            self.client = self.enter_context(socket.create_connection(to or address, TIMEOUT))
        self.server = self.enter_context(listener.accept()[0])

    def carries(self, first, seconds=TIMEOUT):
        """Whether something arrives in each direction, starting with that from the end `first`."""
        ends = [self.client, self.server][:: 1 if first == "client" else -1]
        return [self._sent(*pair, seconds) for pair in (ends, ends[::-1])]

    @staticmethod
    def _sent(sender, receiver, seconds):
        sender.send(b"x")
        return bool(select.select([receiver], [], [], seconds)[0] and receiver.recv(9))

    def flows(self, first):
        return all(self.carries(first))

    def is_cut(self, first):
        return not any(self.carries(first, SILENCE))


def ports(*numbers):
    return [rule(tcp=number) for number in numbers]


def protected(**flavours):
    return host_endpoint("h", "eth0", **(flavours or {"tiers": [tier("t", ["p"], ["p"])]}))


def places(host):
    """Where policy `p` may be: the endpoint, the client, the server and the policy's direction."""
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    both = [tier("t", ["p"], ["p"])]
    workload, others = a.update(tiers=both), [a.update(), b.update()]
    return others, {
        "into a workload": (workload, b, a, "in"),
        "out of a workload": (workload, a, host.outside, "out"),
        "workload to host": (workload, a, host.itself, "out"),
        "into the host": (protected(), host.outside, host.itself, "in"),
        "out of the host": (protected(), host.itself, host.outside, "out"),
        "forwarded in": (protected(forward_tiers=[tier("t", ["p"])]), host.outside, a, "in"),
        "forwarded out": (protected(forward_tiers=[tier("t", [], ["p"])]), a, host.outside, "out"),
    }


def allowing(direction, rules, otherwise):
    return policy("p", *((rules, otherwise) if direction == "in" else (otherwise, rules)))


@pytest.mark.parametrize("forgotten", [False, True], ids=["tracked", "unknown to conntrack"])
def test_a_deny_cuts_both_directions_whoever_speaks_first(any_host, forgotten):
    host = any_host
    others, cases = places(host)
    host.start(policy("p", ANYTHING, ANYTHING), *others)
    for number, (place, (endpoint, client, server, direction)) in enumerate(cases.items()):
        host.send(policy("p", ANYTHING, ANYTHING), *others, protected(), endpoint)
        base = 8000 + 10 * number
        with ExitStack() as stack:
            kept, denied = (
                {
                    (first, version): stack.enter_context(Stream(client, server, port, version))
                    for port, first in enumerate(("client", "server"), start)
                    for version in FAMILIES
                }
                for start in (base, base + 2)
            )
            # What may be opened the other way round must neither save a connection nor harm one.
            for otherwise, streams, fate in ([], kept, "flows"), (ANYTHING, denied, "is_cut"):
                host.send(allowing(direction, ports(base, base + 1), otherwise))
                if forgotten:
                    run("conntrack -F")
                for (first, version), stream in streams.items():
                    assert getattr(stream, fate)(first), (place, fate, first, version)


@pytest.mark.parametrize("first", ["client", "server"])
@pytest.mark.parametrize("picked_up", [False, True], ids=["untracked", "picked up before"])
def test_connections_from_before_the_first_start(any_host, first, picked_up):
    """Ports alone would not tell which end of these is the server."""
    host, port = any_host, 61001
    with (
        Stream(host.outside, host.itself, port) as kept_in,
        Stream(host.outside, host.itself, port + 1, 6) as denied_in,
        Stream(host.itself, host.outside, port + 2, 6) as kept_out,
        Stream(host.itself, host.outside, port + 3) as denied_out,
    ):
        if picked_up:
            chain = "chain c { type filter hook input priority 0; ct state new; }"
            run(f"nft 'table inet other {{ {chain}; }}'")
            assert all(each.flows(first) for each in (kept_in, denied_in, kept_out, denied_out))
        to_client = [rule(tcp=each.client.getsockname()[1]) for each in (denied_in, denied_out)]
        rules = [*ports(port), to_client[1]], [*ports(port + 2), to_client[0]]
        host.start(policy("p", *rules), protected())
        assert kept_in.flows(first) and kept_out.flows(first)
        assert denied_in.is_cut(first) and denied_out.is_cut(first)


@pytest.mark.parametrize("first", ["client", "server"])
def test_pre_dnat_policy_admits_and_cuts(any_host, first):
    host = any_host
    a = host.plumb("a", 1)
    published = [{"protocol": "tcp", "host_port": n, "port": n + 1000} for n in (82, 83)]
    endpoint = protected(pre_dnat_tiers=[tier("t", ["p"])], forward_tiers=[tier("t", ["none"])])
    start = policy("p", ANYTHING), policy("none", []), a.update(published_ports=published)
    host.start(*start, endpoint)
    with (
        Stream(host.outside, host.itself, 80) as kept,
        Stream(host.outside, host.itself, 81) as denied,
        Stream(host.outside, a, 1082, to=(host.itself.v4, 82)) as kept_published,
        Stream(host.outside, a, 1083, to=(host.itself.v4, 83)) as denied_published,
    ):
        host.send(policy("p", [*ports(80, 82), rule("deny")]))
        assert kept.flows(first) and kept_published.flows(first)
        assert denied.is_cut(first) and denied_published.is_cut(first)


@pytest.mark.parametrize("first", ["client", "server"])
def test_the_hosts_policy_cuts_what_it_judges_of_published_ports(any_host, first):
    host = any_host
    a, docker = host.plumb("a", 1), bridged_network(host, "docker0")
    dnat = f"tcp dport 84 dnat to {docker.v4}:1084; tcp dport 85 dnat to {docker.v4}:1085"
    run(
        f"nft 'table ip docker {{ chain c {{ type nat hook prerouting priority -99; {dnat}; }}; }}'"
    )
    published = [{"protocol": "tcp", "host_port": n, "port": n + 1000} for n in (82, 83)]
    endpoint = protected(tiers=[tier("t", ["p"])], profile_ids=["open"], generated=True)
    host.start(
        policy("p", ANYTHING), a.update(published_ports=published, is_container=True), endpoint
    )
    with ExitStack() as stack:
        streams = {
            port: stack.enter_context(
                Stream(host.outside, server, port + 1000, to=(host.itself.v4, port))
            )
            for port, server in {82: a, 83: a, 84: docker, 85: docker}.items()
        }
        host.send(policy("p", ports(82, 84, 1083, 1085)))
        assert streams[82].flows(first) and streams[84].flows(first)
        assert streams[83].is_cut(first) and streams[85].is_cut(first)


def test_a_failsafe_connection_outlives_any_policy(any_host):
    host = any_host
    host.start(policy("p", ANYTHING), protected(), failsafe_preset="calico")
    with Stream(host.outside, host.itself, 179) as stream:
        host.send(policy("p", []))
        assert stream.flows("server")


def set_mark(statement):
    chain = f"type filter hook prerouting priority -150; {statement}"
    run(f"nft 'table ip other {{ chain c {{ {chain}; }}; }}'")


def marks(port):
    listed = run(f"conntrack -L -p udp --dport {port}").split()
    return [int(word.removeprefix("mark=")) for word in listed if word.startswith("mark=")]


def test_a_connection_is_judged_once_for_each_change(any_host):
    host = any_host
    a = host.plumb("a", 1)
    picture = ip_set("s", [host.outside.v4]), policy("p", [rule(src_ip_set_ids=["s"])])
    host.start(*picture, a.update(tiers=[tier("t", ["p"])]))
    with Flow(host.outside, a) as flow:
        (before,) = marks(7000)
        host.send(ip_set("s", [host.outside.v4, "192.0.2.9"]))
        assert flow.flows()
        (after,) = marks(7000)
        assert before != after and {before, after} <= set(STAMPS)
        host.send(ip_set("s", []))
        assert flow.is_cut()
        # The stamp alone lets it through, so policy is not asked.
        current = STAMPS[STAMPS.index(after) + 1]
        set_mark(f"ct mark set {current}")
        assert flow.flows()


def test_an_idle_connection_stays_cut_when_its_generation_comes_round(host):
    a = host.plumb("a", 1)
    workload = a.update(tiers=[tier("t", ["p"])])
    host.start(policy("p", ANYTHING), workload, mark_mask=FEW_GENERATIONS)
    with Flow(host.outside, a) as flow:
        for number in range(2 * Marks(FEW_GENERATIONS).connection.generations + 1):
            if number % 5 == 4:
                host.start(policy("p", ports(1 + number)), workload, mark_mask=FEW_GENERATIONS)
            else:
                host.send(policy("p", ports(1 + number)))
            assert flow.is_cut()


def test_stamps_do_not_outlive_the_rules_that_made_them(host):
    a = host.plumb("a", 1)
    workload = a.update(tiers=[tier("t", ["p"])])
    host.start(policy("p", ANYTHING), workload)
    with Flow(host.outside, a) as flow:
        host.stop()
        run("nft flush ruleset")
        host.start(policy("p", []), workload)
        for number in range(3):
            assert flow.is_cut()
            host.send(policy("p", ports(1 + number)))


@pytest.mark.parametrize("mark", [0xCA6C, 0x80000], ids=["wg-quick", "Tailscale"])
def test_another_programs_mark_is_left_as_it_is(any_host, mark):
    host = any_host
    a = host.plumb("a", 1)
    set_mark(f"ct state new ct mark set {mark}")
    host.start(policy("p", ANYTHING), a.update(tiers=[tier("t", ["p"])]))
    with Flow(host.outside, a) as flow:
        assert flow.flows() and marks(7000) == [mark]
        host.send(policy("p", []))
        assert flow.is_cut()


def test_a_stray_packet_that_passes_for_a_reply_opens_no_connection(any_host):
    host, port = any_host, 61001
    host.start(policy("p", [], ANYTHING), protected())
    # Without the host's reset, conntrack keeps what it made of the stray packet.
    chain = "type filter hook output priority -400; tcp flags rst drop"
    run(f"nft 'table ip other {{ chain c {{ {chain}; }}; }}'")
    with socket.create_server((host.itself.v4, port)), host.outside.namespace.entered():
        segment = (443).to_bytes(2) + port.to_bytes(2) + bytes(8) + b"\x50\x10\xff\xff"
        ends = socket.inet_aton(host.outside.v4) + socket.inet_aton(host.itself.v4)
        check = _checksum(ends + bytes([0, 6, 0, 20]) + segment)
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw:
            raw.sendto(segment + check + bytes(2), (host.itself.v4, 0))
        with socket.socket() as client, suppress(TimeoutError):
            client.bind(("", 443))
            client.settimeout(SILENCE)
            client.connect((host.itself.v4, port))
            pytest.fail("connected")
    assert f"mark={BITS.reversed}" in run(f"conntrack -L -p tcp --dport {port}")


def test_the_next_holder_of_a_remote_address_inherits_no_flow(host):
    a = host.plumb("a", 1)
    host.start(policy("p", [], ANYTHING), a.update(tiers=[tier("t", ["p"], ["p"])]))
    with Flow(a, host.outside) as flow, Flow(a, host.outside, version=6) as other:
        host.send(ip_set(FREED + host.outside.v4, [host.outside.v4]))
        assert not delivered(flow.server, flow.client.getsockname(), flow.client, SILENCE)
        assert delivered(other.server, other.client.getsockname(), other.client, TIMEOUT)
