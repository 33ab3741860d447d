"""A generated cluster, in Calico's own kinds, so that Ripstop and Felix get the same documents.

500 applications in 25 teams share the remote endpoints, and each local endpoint is of another
application. Of the policies 2% are in the tier `security`, which denies and passes, 8% in
`platform`, and the rest belong to applications. Rules mix Allow, Deny and Pass, ports and ranges,
networks, negation, and selectors that overlap. Most are UDP where real ones would be TCP, so that
the probes meet most of them.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any

from tests.support.felix import HOSTNAME, resource

Manifest = dict[str, Any]

APPS, TEAMS, LAYERS = 500, 25, 4
TIERS = {"security": 100, "platform": 200}
LOCAL_NET, REMOTE_NET = "10.64.0.0/16", "10.65.0.0/16"
OPEN_PORT = 7
"""Every local endpoint takes this from everybody, in its last policy."""
CLOSED_PORT = 9
"""No rule allows this."""
SWITCHED_PORT = 11
"""No generated rule names this, so a change can."""
_REMOTE_PER_HOST = 250


class Kind(StrEnum):
    SPREAD = auto()
    """Each policy governs an application, a team or more. Every one is needed on the host."""
    STACKED = auto()
    """Every policy governs every local endpoint, and no other."""
    NEGATED = auto()
    """Stacked, and each rule says only what a packet is not. All share one `notSelector`."""
    EXCLUDING = auto()
    """Negated, but each rule excludes the probes by a `notPorts` range of its own."""

    @property
    def is_negated(self) -> bool:
        return self in (Kind.NEGATED, Kind.EXCLUDING)


@dataclass(frozen=True)
class Cluster:
    kind: Kind
    local: int
    remote: int = 10_000
    policy_count: int = 1000

    def local_endpoint(self, number: int, **labels: str) -> Manifest:
        labels |= _labels(number, replica=0) | {"local": "yes"}
        place = {"interfaceName": interface(number), "mac": mac(number)}
        return _endpoint(HOSTNAME, f"l{number}", local_address(number), labels, place)

    def remote_endpoint(self, number: int, **labels: str) -> Manifest:
        labels |= _labels(number % APPS, replica=number // APPS)
        host, place = f"host{number // _REMOTE_PER_HOST}", {"interfaceName": interface(number)}
        return _endpoint(host, f"r{number}", remote_address(number), labels, place)

    @cached_property
    def policies(self) -> list[Manifest]:
        last = {"ingress": [rule("Allow", {}, [OPEN_PORT])], "egress": [{"action": "Allow"}]}
        generated = map(self._policy, range(self.policy_count - 1))
        return [*generated, policy("last", "default", self.policy_count, "all()", last)]

    def documents(self) -> Iterator[Manifest]:
        for name, order in TIERS.items():
            yield resource("Tier", name, {"order": order, "defaultAction": "Pass"})
        yield from self.policies
        yield from map(self.local_endpoint, range(self.local))
        yield from map(self.remote_endpoint, range(self.remote))

    def _policy(self, number: int) -> Manifest:
        rng = random.Random(number)
        app = number % self.local
        if number < 0.02 * self.policy_count:
            tier, write = "security", _security_rules
            subject = ("all()", "env == 'prod'", f"layer == 'l{number // 3 % LAYERS}'")[number % 3]
        elif number < 0.1 * self.policy_count:
            tier, write, subject = "platform", _platform_rules, f"team == 't{app % TEAMS}'"
        else:
            tier, write, subject = "default", _app_rules, f"app == 'a{app}'"
        rules = {"ingress": write(rng)}
        if self.kind.is_negated:
            rules = {"ingress": [_negated_rule(rng, self.kind) for _ in rules["ingress"]]}
        elif tier == "default" and number % 4 == 0:
            rules["egress"] = [
                {"action": "Allow", "destination": {"selector": _apps(rng)}},
                {"action": "Deny", "destination": {"nets": [_outside_net(rng)]}},
            ]
        if self.kind is not Kind.SPREAD:
            # One selector for all lets Felix, too, share one group of policies among endpoints.
            subject = "has(local)"
        return policy(f"p{number}", tier, number, subject, rules)


def interface(number: int) -> str:
    return f"cali{number}"


def mac(number: int) -> str:
    return f"02:00:00:00:{number >> 8:02x}:{number & 255:02x}"


def local_address(number: int) -> str:
    return str(IPv4Address("10.64.0.1") + number)


def remote_address(number: int) -> str:
    return str(IPv4Address("10.65.0.1") + number)


def policy(name: str, tier: str, order: float, subject: str, rules: Manifest) -> Manifest:
    spec = {"tier": tier, "order": order, "selector": subject, "types": [*map(str.title, rules)]}
    return resource("GlobalNetworkPolicy", f"{tier}.{name}", spec | rules)


def rule(action: str, source: Manifest, ports: list[Any], protocol: str = "UDP") -> Manifest:
    ends = {"source": source, "destination": {"ports": ports}}
    return {"action": action, "protocol": protocol, **ends}


def _labels(app: int, replica: int) -> dict[str, str]:
    return {
        "app": f"a{app}",
        "team": f"t{app % TEAMS}",
        "layer": f"l{app // TEAMS % LAYERS}",
        "env": "staging" if replica % 5 == 4 else "prod",
        "track": "canary" if replica % 7 == 6 else "stable",
    }


def _endpoint(host: str, name: str, address: str, labels: Manifest, place: Manifest) -> Manifest:
    spec = {"node": host, "orchestrator": "bench", "workload": name, "endpoint": "eth0"}
    spec |= {"ipNetworks": [f"{address}/32"], **place}
    name = f"{host}-bench-{name}-eth0"
    return resource("WorkloadEndpoint", name, spec, namespace="default", labels=labels)


def _protocol(rng: random.Random) -> str:
    return "UDP" if rng.random() < 0.8 else "TCP"


def _ports(rng: random.Random) -> list[Any]:
    """A few ports are popular, most are a service's own, and a fifth are ranges."""
    ports: list[Any] = []
    for _ in range(rng.choice((1, 1, 2))):
        first, chance = rng.randrange(2000, 12_000), rng.random()
        if chance < 0.3:
            ports.append(rng.choice((53, 80, 443, 5432, 6379, 8080, 9090)))
        else:
            ports.append(first if chance < 0.8 else f"{first}:{first + rng.randrange(5, 100)}")
    return ports


def _apps(rng: random.Random) -> str:
    first, second, third = (f"'a{app}'" for app in rng.sample(range(APPS), 3))
    team = f"'t{rng.randrange(TEAMS)}'"
    selectors = {
        f"app == {first}": 10,
        f"app in {{{first}, {second}, {third}}}": 3,
        f"app == {first} && env == 'prod'": 3,
        f"team == {team}": 2,
        f"team == {team} && layer == 'l{rng.randrange(LAYERS)}'": 2,
    }
    return rng.choices(list(selectors), list(selectors.values()))[0]


def _outside_net(rng: random.Random) -> str:
    return f"172.{rng.randrange(16, 32)}.{rng.randrange(256)}.0/24"


def _cluster_net(rng: random.Random) -> str:
    return f"10.65.{rng.randrange(40)}.{rng.randrange(4) * 64}/26"


def _security_rules(rng: random.Random) -> list[Manifest]:
    zone = f"env == 'staging' && layer == 'l{rng.randrange(LAYERS)}'"
    return [
        {"action": "Deny", "source": {"nets": [_outside_net(rng) for _ in range(3)]}},
        rule("Deny", {"selector": zone}, _ports(rng), _protocol(rng)),
        rule("Pass", {"selector": _apps(rng)}, _ports(rng), _protocol(rng)),
    ]


def _platform_rules(rng: random.Random) -> list[Manifest]:
    broad = rng.choice(("all()", "env == 'prod'", f"layer == 'l{rng.randrange(LAYERS)}'"))
    return [
        rule("Allow", {"selector": broad}, [rng.randrange(12_000, 13_000)], _protocol(rng)),
        rule(rng.choice(("Allow", "Deny", "Pass")), {"selector": _apps(rng)}, _ports(rng)),
    ]


def _app_rules(rng: random.Random) -> list[Manifest]:
    rules = []
    for _ in range(rng.choice((1, 2, 3, 4))):
        source: Manifest = {"selector": _apps(rng)}
        chance = rng.random()
        if chance < 0.1:
            source = {"nets": [rng.choice((_outside_net, _cluster_net))(rng)]}
        elif chance < 0.2:
            source["notSelector"] = "track == 'canary'"
        action = "Deny" if rng.random() < 0.2 else "Allow"
        rules.append(rule(action, source, _ports(rng), _protocol(rng)))
    return rules


def _negated_rule(rng: random.Random, kind: Kind) -> Manifest:
    """No probe matches it, which shows only at its last test."""
    source = {"notNets": [_outside_net(rng)], "notSelector": "env in {'prod', 'staging'}"}
    port = rng.randrange(2000, 12_000)
    destination: Manifest = {"notPorts": [port]}
    if kind is Kind.EXCLUDING:
        del source["notSelector"]
        destination = {"notPorts": [f"1:{port}"]}
    return {"action": "Deny", "protocol": "UDP", "source": source, "destination": destination}
