"""A bad update closes its own endpoint, says why, and disturbs nothing else."""

from hypothesis import given
from hypothesis import strategies as st

from ripstop.host.updates import decode
from tests.support.host import dropped, passes, run
from tests.support.kernel import listing
from tests.support.updates import ip_set, policy, profile, rule, tier, workload

BAD_FIELDS = [
    ({"ipv4_nets": ["10.0.0.256/32"]}, "'10.0.0.256/32' is not an IPv4 address"),
    ({"ipv4_nets": ["fd00::1/128"]}, "is not an IPv4 address"),
    ({"ipv4_nets": ["0.0.0.0/0"]}, "is a network, not one address"),
    ({"ipv4_nets": ["127.0.0.1/32"]}, "special address"),
    ({"ipv6_nets": ["fe80::1%eth0"]}, "is not an IPv6 address"),
    ({"ipv6_nets": ["fd00::1; flush ruleset"]}, "is not an IPv6 address"),
    ({"mac": "02:00:00:00:00"}, "not a unicast MAC address"),
    ({"mac": "ff:ff:ff:ff:ff:ff"}, "not a unicast MAC address"),
    ({"allowed_source_prefixes": ["10.0.0.0/33"]}, "is not a network"),
    ({"ipv4_nat": [{"external": "x", "internal": "10.0.0.1"}]}, "'x' is not an IPv4 address"),
    ({"ipv4_nat": [{"external": "203.0.113.1", "internal": "10.0.0.2"}]}, "not an address of this"),
    ({"published_ports": [{"protocol": "icmp", "host_port": 1, "port": 1}]}, "cannot publish"),
    ({"published_ports": [{"protocol": "tcp", "host_port": 70000, "port": 1}]}, "1 to 65535"),
    ({"tiers": [tier(ingress=["absent"], egress=["absent"])]}, "absent"),
]
HOSTILE = 'x" ; flush ruleset\n-A INPUT -j ACCEPT # \\ $(x) {'


def test_a_bad_field_closes_that_endpoint_alone(host):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    host.start(a.update(), b.update())
    for fields, reason in BAD_FIELDS:
        turn = host.send(a.update(**fields))
        assert turn.enforced and turn.health.healthy
        assert host.statuses["a"].status == "error" and reason in host.statuses["a"].reason
        assert dropped(a, b) and passes(host.outside, b)
        host.send(a.update())
        assert passes(a, b)


def test_an_endpoint_cannot_take_an_interface_that_is_not_a_workloads(host):
    host.start()
    before = listing(host.engine.kernel.firewall)
    for name in ("", "eth0", "lo", "cali/../all", "cali*", "cali+", "cali" + "x" * 12, HOSTILE):
        host.send(workload("a", name, ["10.0.0.1"]))
        assert host.statuses["a"].status == "error" and host.statuses["a"].reason.isprintable()
    assert listing(host.engine.kernel.firewall) == before
    assert host.routes() == {}
    assert run("sysctl -n net.ipv4.conf.eth0.route_localnet") == "0\n"


def test_names_never_become_ruleset_syntax(any_host):
    a = any_host.plumb("a", 1)
    a.name = HOSTILE
    any_host.start(
        ip_set(HOSTILE, ["192.0.2.0/24"]),
        policy(
            HOSTILE, [rule("log"), rule(udp=80, src_ip_set_ids=[HOSTILE]), rule("pass", udp=81)]
        ),
        profile(HOSTILE, [rule()]),
        a.update(tiers=[tier(HOSTILE, [HOSTILE])], profile_ids=[HOSTILE]),
    )
    assert any_host.statuses[HOSTILE].status == "up"
    assert passes(any_host.outside, a, 80) and passes(any_host.outside, a, 81)
    assert dropped(any_host.outside, a, 82)


def test_other_spellings_of_an_address_give_the_same_workload():
    def read(**fields):
        found = decode([workload("a", "calia", **fields)], ("cali",))[0].workload
        return found.mac, found.addresses, found.problem

    plain = read(mac="02:00:00:00:00:0a", ipv4_nets=["10.0.0.1/32"], ipv6_nets=["fd00::a/128"])
    assert plain == read(
        mac="02-00-00-00-00-0A", ipv4_nets=["10.0.0.1"] * 2, ipv6_nets=["FD00:0::A"]
    )


nearly_addresses = st.lists(st.text("0123456789abcdef.:/% ", max_size=20) | st.text(), max_size=2)


@given(st.text(max_size=12), st.text("02f:-", max_size=17), nearly_addresses, nearly_addresses)
def test_any_text_is_read_or_refused_in_printable_words(suffix, mac, ipv4, ipv6):
    update = workload("a", f"cali{suffix}", mac=mac, ipv4_nets=ipv4, ipv6_nets=ipv6)
    found = decode([update], ("cali",))[0].workload
    assert found.problem.isprintable()
    assert found.problem or (suffix.isascii() and not set(suffix) & set(" \"'/;\n*+"))
