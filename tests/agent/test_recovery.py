"""Restarts, tampering, failures of the kernel, and living with others."""

import errno
import subprocess
from contextlib import ExitStack
from unittest import mock

import pytest

from ripstop.agent.engine import Engine
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.lock import LockHeld
from ripstop.kernel.neighbours import Neighbours
from ripstop.kernel.netlink import channel
from ripstop.kernel.routes import Routes
from ripstop.kernel.sysctls import Sysctls
from tests.support.host import Flow, dropped, passes, run
from tests.support.updates import IN_SYNC, ip_set, policy, remove_workload, rule, tier

WRITERS = [
    *((table, method) for table in (Routes, Neighbours) for method in ("replace", "delete")),
    (Sysctls, "write"),
    (Conntrack, "delete_addresses"),
]


def guarded_workload(host):
    a = host.plumb("a", 1)
    return a, [
        ip_set("friends", [f"{host.outside.v4}/32"]),
        policy("web", [rule(udp=80, src_ip_set_ids=["friends"])]),
        a.update(tiers=[tier(ingress=["web"])]),
    ]


def test_a_restart_over_a_correct_kernel_writes_nothing(any_host):
    host = any_host
    a, picture = guarded_workload(host)
    host.start(*picture)
    host.engine.rest()
    with Flow(a, host.outside) as flow, ExitStack() as patches:
        spies = [patches.enter_context(mock.patch.object(*writer)) for writer in WRITERS]
        host.start(*picture)
        assert host.engine.kernel.firewall.writes == 0
        assert not any(spy.called for spy in spies)
        assert flow.flows()
    assert host.statuses["a"].status == "up"


def test_nothing_is_removed_before_the_picture_is_complete(host):
    a, picture = guarded_workload(host)
    host.start(*picture)
    with Flow(host.outside, a, 80):
        pass
    turn = host.start(in_sync=False)
    assert not turn.enforced and not turn.health.in_sync
    host.send(check=True)
    assert passes(host.outside, a, 80) and dropped(host.outside, a, 81)
    assert host.send(IN_SYNC).health.in_sync
    assert host.routes() == host.neighbours() == {}
    assert f"={a.v4} " not in run("conntrack -L")
    assert dropped(a, host.outside)


TAMPERING = [
    "ip route del 10.0.0.1/32",
    "ip -6 route del fd00::1/128",
    "ip route replace 10.0.0.1/32 dev eth0 metric 82",
    "ip neighbour del 10.0.0.1 dev calia",
    "ip neighbour replace 10.0.0.1 dev calia lladdr 02:00:00:00:00:99 nud reachable",
    "sysctl -w net.ipv4.conf.calia.forwarding=0",
    "sysctl -w net.ipv4.ip_forward=0",
    "nft flush ruleset",
]


def test_what_is_disturbed_is_put_back_and_reported(any_host):
    host = any_host
    a, picture = guarded_workload(host)
    repairs = host.start(*picture).health.repairs
    assert host.send(check=True).health.repairs == repairs == 0
    for command in TAMPERING + ["iptables -F", "ipset flush"] * (host.backend == "iptables"):
        run(command)
        health = host.send(check=True).health
        assert health.repairs > repairs and health.last_repair and health.healthy, command
        assert passes(host.outside, a, 80) and passes(a, host.outside, version=6), command
        assert dropped(host.outside, a, 81), command
        repairs = health.repairs
        assert host.send(check=True).health.repairs == repairs, command


def test_lost_announcements_are_made_up_for(host):
    a, picture = guarded_workload(host)
    with mock.patch.object(channel, "_EVENT_BUFFER", 1):
        host.start(*picture)
    noise = "".join(f"route add 10.7.0.{n}/32 dev eth0\n" for n in range(200))
    subprocess.run(["ip", "-batch", "-"], input=noise, text=True, check=True)
    again = host.plumb("a", 1)
    again.run(f"ip link set eth0 address {a.mac}")
    host.notice("a", "up")
    assert passes(host.outside, again, 80)


def test_foreign_routes_neighbours_and_rules_are_left_alone(any_host):
    host = any_host
    _, picture = guarded_workload(host)
    run("ip route add 10.5.0.0/16 dev calia && ip route add 10.0.0.1/32 dev calia")
    run("ip neighbour add 10.5.0.1 dev calia lladdr 02:00:00:00:00:05")
    run("iptables -A INPUT -p udp --dport 9 -j DROP")
    host.start(*picture)
    host.send(remove_workload("a"), check=True)
    assert len(run("ip -4 route show dev calia").splitlines()) == 2
    assert "10.5.0.1" in run("ip neighbour show nud permanent")
    assert dropped(host.outside, host.itself, 9)


def test_while_the_firewall_fails_no_route_is_added_and_the_old_policy_holds(host):
    a, picture = guarded_workload(host)
    b = host.plumb("b", 2)
    host.start(*picture)
    failure = OSError(errno.ENOMEM, "out of memory")
    with mock.patch.object(host.engine.kernel.firewall, "commit", side_effect=failure):
        turn = host.send(b.update(), a.update())
    assert turn.unfinished and not turn.enforced and "out of memory" in turn.health.problem
    assert b.v4 not in host.routes() and "b" not in host.statuses
    assert passes(host.outside, a, 80) and dropped(host.outside, a, 81)
    turn = host.send()
    assert turn.enforced and turn.health.healthy and not turn.unfinished
    assert passes(b, a, 81)


def test_one_route_that_fails_holds_up_nobody_else(host):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    real = Routes.replace

    def replace(routes, route):
        if route.destination == f"{a.v4}/32":
            raise OSError(errno.ENOBUFS, "no room")
        real(routes, route)

    with mock.patch.object(Routes, "replace", replace):
        turn = host.start(a.update(), b.update())
    assert turn.enforced and turn.unfinished and turn.health.healthy
    assert host.statuses["a"] == ("error", "cannot add the route to 10.0.0.1/32: no room")
    assert passes(host.outside, b)
    assert not host.send().unfinished
    assert host.statuses["a"].status == "up" and passes(host.outside, a)


def test_one_change_touches_only_its_own_workload(host):
    peers = [host.plumb(f"w{number}", number) for number in range(1, 9)]
    host.start(*(peer.update() for peer in peers[1:]))
    host.send()
    with (
        mock.patch.object(Sysctls, "ensure", autospec=True) as ensure,
        mock.patch.object(Routes, "replace", autospec=True) as replace,
    ):
        host.send(peers[0].update())
    assert {call.args[1].split("/")[2] for call in ensure.call_args_list} == {"caliw1"}
    assert replace.call_count == 2


def test_a_second_agent_is_refused(host):
    host.start()
    with pytest.raises(LockHeld, match="agent is running here"):
        Engine(DataplaneSettings())
