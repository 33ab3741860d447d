import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import dns.exception
import dns.flags
import dns.rcode
import pytest

from ripstop.messages.names import WORKLOAD_NAMES
from ripstop.rules.dns import LISTENER_PORT, RESOLVER
from tests.support import updates
from tests.support.dnsmasq import ask, client_socket
from tests.support.host import run, wait_for
from tests.support.name_host import MANY, SERVERS, domains, egress, far, limited
from tests.support.processes import ended

pytestmark = pytest.mark.heavy

DB = {4: ["10.7.0.1", "10.7.0.2"], 6: ["fd07::1", "fd07::2"]}
NAMES = updates.ip_set(
    WORKLOAD_NAMES, [*(f"db.shop={ip}" for ip in DB[4] + DB[6]), "db.bank=10.8.0.1"]
)


def denied(peer, namespace="shop"):
    return peer.update(profile_ids=[], names_namespace=namespace)


def test_names_resolve_and_the_rest_is_forwarded_under_default_deny(any_host):
    host = any_host
    web, teller = host.plumb("web", 1), host.plumb("teller", 2)
    host.start(NAMES, denied(web), denied(teller, "bank"))
    for version, tcp in product((4, 6), (False, True)):
        for name in ("db", "DB.Shop", "db.shop.ripstop.internal"):
            assert host.look_up(web, name, version, tcp=tcp) == DB[version]
        assert host.look_up(web, "api.example", version, tcp=tcp) == [far(1, version)]
        assert host.is_closed(web, far(1, version))
    assert host.look_up(teller, "db") == host.look_up(web, "db.bank") == ["10.8.0.1"]
    no_such_family = ask(teller.namespace, RESOLVER[4], "db", 6)
    assert (no_such_family.rcode(), no_such_family.answer) == (dns.rcode.NOERROR, [])

    host.send(updates.change_ip_set(WORKLOAD_NAMES, ["db.shop=10.7.0.3"], ["db.shop=10.7.0.1"]))
    assert host.look_up(web, "db") == ["10.7.0.2", "10.7.0.3"]
    gone = ask(web.namespace, RESOLVER[4], "cache.shop.ripstop.internal")
    assert gone.rcode() == dns.rcode.NXDOMAIN


def test_a_long_answer_is_truncated_and_comes_whole_by_tcp(host):
    web = host.plumb("web", 1)
    replicas = sorted(far(number, 4) for number in MANY)
    host.start(updates.ip_set(WORKLOAD_NAMES, [f"db.shop={ip}" for ip in replicas]), denied(web))
    for name in ("db", "many.example"):
        assert ask(web.namespace, RESOLVER[4], name).flags & dns.flags.TC
        assert host.look_up(web, name, tcp=True) == replicas


def test_only_this_hosts_named_workloads_may_ask(any_host):
    host = any_host
    web, pod = host.plumb("web", 1), host.plumb("pod", 2)
    host.start(NAMES, denied(web), pod.update())
    query = dns.message.make_query("db.shop", "A").to_wire()
    for version in (4, 6):
        own = host.itself.address(version)
        targets = [(RESOLVER[version], 53), (own, 53), (own, LISTENER_PORT)]
        for stranger, target in [*product((host.outside, pod), targets), (web, targets[2])]:
            with client_socket(stranger.namespace, own) as client:
                client.sendto(query, target)
                assert host.look_up(web, "db", version)
                client.settimeout(0.02)
                with pytest.raises(TimeoutError):
                    client.recv(512)
    host.send(web.update(state="inactive", names_namespace="shop"), denied(pod))
    assert host.look_up(pod, "db")
    with pytest.raises(dns.exception.Timeout):
        host.look_up(web, "db", seconds=0.1)


def test_strict_mode_resolves_only_workloads_and_the_askers_own_domains(host):
    web, idle = host.plumb("web", 1), host.plumb("idle", 2)
    host.start(NAMES, domains("api.example"), egress(), limited(web), denied(idle), dns_strict=True)
    assert host.look_up(web, "api.example")
    assert host.look_up(idle, "db")
    for peer, name in (web, "other.example"), (idle, "api.example"):
        assert ask(peer.namespace, RESOLVER[4], name).rcode() == dns.rcode.NXDOMAIN


def test_without_names_there_is_no_process_no_port_and_no_rule(host):
    web = host.plumb("web", 1)
    host.start(web.update())
    assert not run("ss -Htuln")
    assert not any(word in run("nft list ruleset") for word in ("resolver", "timed", "dns"))
    host.send(denied(web))
    assert not host.resolver_pid()
    assert host.look_up(web, "api.example")
    if "4294967295" in Path("/proc/self/uid_map").read_text():
        assert "Uid:\t65534" in Path(f"/proc/{host.resolver_pid()}/status").read_text()


def test_a_resolver_that_dies_is_replaced(host):
    web = host.plumb("web", 1)
    host.start(NAMES, denied(web), check_interval=0.1)
    assert host.look_up(web, "db")
    os.kill(host.resolver_pid(), signal.SIGKILL)
    assert host.look_up(web, "db")


def test_a_restart_of_the_agent_loses_no_question(host):
    web, late = host.plumb("web", 1), host.plumb("late", 2)
    state = NAMES, domains("api.example"), egress(), limited(web)
    host.start(*state)
    assert host.look_up(web, "db")
    for _ in range(2):
        first = host.resolver_pid()
        host.stop()
        assert host.look_up(web, "db", 6) and host.look_up(web, "other.example")
        with ThreadPoolExecutor() as pool:
            held = pool.submit(host.look_up, web, "api.example", seconds=30)
            host.start(*state, limited(late))
            assert host.look_up(late, "db")
            assert host.is_open(web, held.result()[0])
        while host.resolver_pid() in (None, first):
            assert host.look_up(web, "db")
        assert ended([first])
    assert host.dataplane.health.healthy


def test_with_no_resolver_a_question_is_lost_and_not_refused(any_host):
    web = any_host.plumb("web", 1)
    any_host.start(denied(web))
    any_host.stop()
    for version in (4, 6):
        with pytest.raises(dns.exception.Timeout):
            any_host.look_up(web, "db", version, seconds=0.1)


def test_a_taken_port_is_reported_and_holds_up_no_policy(host):
    web = host.plumb("web", 1)
    with host.itself.udp("127.0.0.1", LISTENER_PORT):
        host.start(NAMES, web.update(names_namespace="shop"), check_interval=0.1)
        assert f"port {LISTENER_PORT}" in host.dataplane.health.problem
        assert host.is_open(web, SERVERS[4])
    wait_for(lambda: host.dataplane.health.healthy)
    assert host.look_up(web, "db")
