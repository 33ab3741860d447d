"""Whatever happened on the way, the kernel ends up as after a fresh start on the final state."""

import errno
import os
import random
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import pytest

from ripstop.kernel import forwarding
from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.neighbours import Neighbours
from ripstop.kernel.routes import RIPSTOP, Routes
from ripstop.kernel.sysctls import Sysctls
from tests.support import updates
from tests.support.host import Host, run
from tests.support.kernel import listing
from tests.support.updates import rule, tier

SEEDS = int(os.environ.get("RIPSTOP_AGENT_SEEDS", "12"))
STEPS = 60

WORKLOAD_LINKS = ["cali0", "cali1", "cali2", "cali3"]
HOST_LINKS = ["eth1", "eth2", "kube-ipvs0"]
ADDRESSES = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "fd00::1", "fd00::2"]
HOST_ADDRESSES = ["198.51.100.1", "198.51.100.2"]
MEMBERS = ["10.0.0.0/24", "10.0.0.1/32", "10.0.0.2/32", "fd00::1/128", "192.0.2.0/25"]
POLICIES, SETS = ["p0", "p1", "p2"], ["s0", "s1"]
FALLIBLE = [
    (Routes, "replace"),
    (Routes, "delete"),
    (Routes, "all"),
    (Neighbours, "replace"),
    (Neighbours, "delete"),
    (Sysctls, "write"),
    (Conntrack, "delete_addresses"),
]
SYSCTLS = ["rp_filter", "route_localnet", "proxy_arp", "forwarding"]


class World:
    """Makes random things happen, and keeps the picture that the controller would have."""

    def __init__(self, host, seed):
        self.host = host
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.picture = {}
        self.unsent = []
        self.peers_made = 0

    def some(self, items, most=2):
        return self.random.sample(items, self.random.randint(0, most))

    def rarely(self):
        return self.random.random() < 0.12

    def put(self, key, message):
        self.picture[key] = message
        self.unsent.append(message)

    def remove(self, key, message):
        self.picture.pop(key, None)
        self.unsent.append(message)

    def tiers(self):
        return [tier(ingress=self.some(POLICIES), egress=self.some(POLICIES, 1))]

    def update_workload(self):
        name, addresses = self.pick("abcde"), self.some(ADDRESSES, 3)
        fields = {
            "tiers": self.tiers(),
            "mac": self.pick(["", "02:00:00:00:00:01", "02:00:00:00:00:02"]),
        }
        if self.rarely():
            fields["state"] = "inactive"
        if self.rarely():
            fields["mac"] = "bad"
        if self.rarely():
            fields["allowed_source_prefixes"] = ["10.9.0.0/16"]
        if "10.0.0.1" in addresses and self.pick([True, False]):
            fields["ipv4_nat"] = [{"external": "203.0.113.1", "internal": "10.0.0.1"}]
        if self.rarely():
            fields["published_ports"] = [{"protocol": "udp", "host_port": 53, "port": 5300}]
        self.put(name, updates.workload(name, self.pick(WORKLOAD_LINKS), addresses, **fields))

    def remove_workload(self):
        name = self.pick("abcde")
        self.remove(name, updates.remove_workload(name))

    def change_host_endpoint(self):
        name = self.pick(["h0", "h1", "h2"])
        fields = {"tiers": self.tiers(), "expected_ipv4_addrs": self.some(HOST_ADDRESSES)}
        if self.pick([True, True, False]):
            self.put(name, updates.host_endpoint(name, self.pick(["", "", "*", "eth1"]), **fields))
        else:
            self.remove(name, updates.remove_host_endpoint(name))

    def change_policy(self, name=None):
        name = name or self.pick(POLICIES)
        actions = self.some(["allow", "deny", "pass"])
        rules = [
            rule(act, udp=self.pick([1, 2]), src_ip_set_ids=self.some(SETS)) for act in actions
        ]
        if self.rarely():
            self.remove(name, updates.remove_policy(name))
        else:
            self.put(name, updates.policy(name, rules, rules[:1]))

    def change_ip_set(self, name=None):
        name = name or self.pick(SETS)
        members = set(self.some(MEMBERS, 3))
        old = self.picture.get(name)
        self.put(name, updates.ip_set(name, sorted(members)))
        if old and not self.rarely():
            before = set(old.ipset_update.members)
            delta = updates.change_ip_set(name, sorted(members - before), sorted(before - members))
            self.unsent[-1] = delta

    def create_link(self):
        links, name = self.host.net.links, self.pick(WORKLOAD_LINKS * 2 + HOST_LINKS)
        if old := links.find(name):
            links.delete(old.index)
        self.peers_made += 1
        links.change(links.add_veth(name, f"peer{self.peers_made}").index, up=not self.rarely())
        links.change(links.get(f"peer{self.peers_made}").index, up=True)

    def change_link(self):
        net = self.host.net
        link = self.pick(net.links.all())
        if link.name in ("lo", "eth0"):
            return
        match self.pick(["delete", "toggle", "toggle", "flap", "rename", "address", "address"]):
            case "delete":
                net.links.delete(link.index)
            case "toggle":
                net.links.change(link.index, up=not link.admin_up)
            case "flap":
                net.links.change(link.index, up=False)
                net.links.change(link.index, up=True)
            case "rename":
                net.links.change(link.index, up=False)
                with suppress(FileExistsError):
                    net.links.change(link.index, name=self.pick(WORKLOAD_LINKS + HOST_LINKS))
                net.links.change(link.index, up=True)
            case "address":
                with suppress(OSError):
                    change = self.pick([net.addresses.add, net.addresses.add, net.addresses.delete])
                    change(link.index, self.pick(HOST_ADDRESSES))

    def tamper(self):
        net = self.host.net
        for table in net.routes, net.neighbours:
            for entry in table.all():
                if entry.protocol == RIPSTOP and self.pick([True, False]):
                    table.delete(entry)
        with suppress(FileNotFoundError):
            net.sysctls.write(f"ipv4/conf/{self.pick(WORKLOAD_LINKS)}/{self.pick(SYSCTLS)}", "0")
        if self.rarely():
            run("nft flush ruleset")

    def restart(self):
        self.unsent.clear()
        self.host.start(*self.picture.values())

    def turn(self):
        with self.failures() if self.pick([True, False, False]) else ExitStack():
            self.host.send(*self.unsent, check=self.rarely())
        self.unsent.clear()
        if self.pick([True, False]):
            self.host.engine.rest()

    @contextmanager
    def failures(self):
        firewall = type(self.host.engine.kernel.firewall)
        with ExitStack() as patches:
            for owner, method in self.some([*FALLIBLE, (firewall, "commit")], 4):
                failure = OSError(errno.ENOMEM, "injected")
                patches.enter_context(mock.patch.object(owner, method, side_effect=failure))
            yield

    def step(self):
        weights = {
            self.update_workload: 8,
            self.remove_workload: 2,
            self.change_host_endpoint: 2,
            self.change_policy: 2,
            self.change_ip_set: 2,
            self.create_link: 4,
            self.change_link: 5,
            self.tamper: 2,
            self.restart: 0.5,
            self.turn: 9,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    def observe(self):
        """The settled state of the kernel, and what the agent says of it."""
        host = self.host
        for link in host.net.links.all():
            host.net.links.get(link.name)  # The kernel then announces its carrier at once.
        turn = host.send(*self.unsent, check=True)
        self.unsent.clear()
        assert turn.enforced and not turn.unfinished, turn
        working = [
            self.picture[name].workload_endpoint_update.endpoint.name
            for name, status in host.statuses.items()
            if name in "abcde" and status.status == "up"
        ]
        paths = [f"ipv4/conf/{link}/{name}" for link in working for name in SYSCTLS]
        return {
            "statuses": dict(host.statuses),
            "routes": host.routes(),
            "neighbours": {each for each in host.net.neighbours.all() if each.protocol == RIPSTOP},
            "sysctls": {path: host.net.sysctls.read(path) for path in paths},
            "rules": listing(host.engine.kernel.firewall).splitlines(),
        }


def forward_as_after_a_workload(host):
    """Forwarding stays on after the last workload, and so does the limit on transit."""
    for family, path in forwarding.SYSCTLS.items():
        forwarding.Forwarding(host.net).take(family, [])
        host.net.sysctls.write(path, "1")


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.heavy] * (n > 1)) for n in range(SEEDS)]
)
def test_any_history_ends_as_a_fresh_start_does(netns, seed):
    with Host("iptables" if seed % 4 == 3 else "nftables") as host:
        # Link-local addresses would appear at a moment of the kernel's choosing.
        host.net.sysctls.write("ipv6/conf/default/addr_gen_mode", "1")
        forward_as_after_a_workload(host)
        world = World(host, seed)
        for name in SETS:
            world.change_ip_set(name)
        for name in POLICIES:
            world.change_policy(name)
        for _ in range(6):
            world.create_link()
        world.restart()
        for _ in range(STEPS):
            world.step()
        lived = world.observe()
        host.stop()
        remove_everything(("cali",))
        assert host.routes() == {}
        forward_as_after_a_workload(host)
        world.restart()
        assert lived == world.observe()
