"""The guests and the probes do what the other tests rely on."""

from tests.support.guests.guest import STRANGER
from tests.support.guests.probes import ANSWERED, DROPPED, REFUSED

DROP_81 = """
table inet test { chain input { type filter hook input priority 0; th dport 81 drop; }; }
"""


def test_probes_tell_answered_refused_and_dropped_apart(guest):
    guest.listen(80, 81)
    guest.run("nft -f -", stdin=DROP_81)
    for options in ({}, {"ipv6": True}, {"udp": True}, {"source": STRANGER}):
        outcomes = [guest.probe(port, **options) for port in (80, 81, 82)]
        assert outcomes == [ANSWERED, DROPPED, REFUSED], options
    with guest.watch(81) as closed:
        guest.run("sleep 0.5")
    assert set(closed.counts) == {DROPPED}


def test_a_watch_sees_a_port_that_opens_at_boot(guest):
    guest.run("nft -f -", stdin=DROP_81)
    with guest.watch(81) as watch:
        assert guest.reboot() == "running"
    assert {outcome for _, outcome in watch.passed} == {REFUSED}
    assert guest.run("hostname; ripstop --version").stdout.startswith("web-1\nripstop")


def test_two_guests_meet_and_differ(machines):
    one, two = machines.start("one"), machines.start("two", installed=None)
    two.listen(80)
    assert one.run(f"echo hello | socat -t 5 - tcp:{two.address}:80").stdout == "hello\n"
    assert one.read("/proc/sys/kernel/random/uuid") != two.read("/proc/sys/kernel/random/uuid")
    one.run("modprobe -a bonding 8021q vrf bridge wireguard vxlan ipip ip_vs overlay veth")
