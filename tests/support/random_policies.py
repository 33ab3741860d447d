"""Random policies of every kind, over few labels, ports and CIDRs, so that they overlap often."""

import random
from dataclasses import dataclass, field

CALICO = "projectcalico.org/v3"
PORTS = (22, 53, 80, 443, 5432, 6379, 8000, 8080, 8100, 9090)
PORT_NAMES = {"http": ("TCP", (80, 8080)), "metrics": ("TCP", (9090, 8100)), "dns": ("UDP", (53,))}
ROLES = ("web", "api", "db", "cache")
STAGES = ("prod", "test")
TEAMS = ("red", "green", "blue")
ACCOUNTS = ("default", "builder", "reader")
OUTSIDE_NETS = {
    4: ("198.51.100.0/24", "198.51.100.128/25", "198.51.100.7/32", "203.0.113.0/24"),
    6: ("2001:db8::/32", "2001:db8:1::/48", "2001:db8:1::7/128"),
}
INTERNAL_NETS = {
    4: ("100.96.0.0/16", "100.96.1.0/29", "100.96.1.4/30", "192.0.2.0/24"),
    6: ("fd00:96::/64", "fd00:96::100/125"),
}


@dataclass(frozen=True)
class Shape:
    workloads: int = 12
    policies: int = 16
    namespaces: int = 3
    tiers: int = 2
    network_sets: int = 3
    hosts: int = 2
    """Workloads are spread over host-0, host-1, …"""
    host_endpoints: bool = False
    ipv6: bool = True
    kubernetes: bool = True
    """False gives Calico kinds only: WorkloadEndpoints, Profiles and Calico's policies."""
    source_ports: bool = False
    addresses: bool = True
    """False leaves about half of the pods without an address."""


def document(api, kind, name, spec=None, **metadata):
    manifest = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}}
    return manifest if spec is None else manifest | {"spec": spec}


@dataclass
class PolicyMaker:
    random: random.Random
    shape: Shape
    families: tuple = field(init=False)

    def __post_init__(self):
        self.families = (4, 6) if self.shape.ipv6 else (4,)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items):
        return self.random.choice(list(items))

    def some(self, items, most=2):
        return self.random.sample(list(items), self.random.randint(1, min(most, len(items))))

    def several(self, make, least, most):
        return [make() for _ in range(self.random.randint(least, most))]

    def a_namespace(self):
        return f"ns{self.random.randrange(self.shape.namespaces)}"

    def label(self):
        apps = [f"app{index}" for index in range(max(3, self.shape.workloads // 4))]
        return self.pick((("app", apps), ("role", ROLES), ("role", ROLES), ("stage", STAGES)))

    def labels(self):
        return {key: self.pick(values) for key, values in self.several(self.label, 3, 6)}

    def nets(self, family):
        return self.some(OUTSIDE_NETS[family] * 2 + INTERNAL_NETS[family], 1) + (
            self.some(OUTSIDE_NETS[family], 1) if self.chance(0.3) else []
        )

    def port_range(self):
        return sorted(self.random.sample(PORTS, 2))

    def policy(self, name):
        choice = self.random.random() if self.shape.kubernetes else 1
        if choice < 0.3:
            return self.kubernetes_policy(name)
        return self.admin_policy(name) if choice < 0.42 else self.calico_policy(name)

    # Calico's policies

    def selector(self, depth=0):
        if depth < 2 and self.chance(0.25):
            operator = self.pick(("&&", "||", "||"))
            text = f"({self.selector(depth + 1)} {operator} {self.selector(depth + 1)})"
            return f"!{text}" if self.chance(0.2) else text
        key, values = self.label()
        value, members = self.pick(values), ", ".join(map(repr, self.some(values, 3)))
        common = [f"{key} == '{value}'"] * 5 + [f"{key} in {{{members}}}"] * 3
        rare = [f"{key} != '{value}'", f"{key} not in {{{members}}}", f"has({key})", "all()"]
        rare += [f"!has({key})", f"{key} starts with '{value[:2]}'"]
        rare += [f"{key} ends with '{value[-1]}'", f"{key} contains '{value[1]}'"]
        return self.pick(common + rare)

    def namespace_selector(self):
        team, name = self.pick(TEAMS), self.a_namespace()
        by_name = f"projectcalico.org/name == '{name}'"
        return self.pick(("all()", f"team == '{team}'", f"team != '{team}'", by_name))

    def calico_ports(self, protocol):
        names = [name for name, (fits, _) in PORT_NAMES.items() if fits == protocol]
        choices = [*self.some(PORTS, 3), "{}:{}".format(*self.port_range()), *names[:1]]
        return self.some(choices, 3)

    def calico_peer(self, family):
        peer = {}
        if self.chance(0.65):
            peer["selector"] = self.selector()
        if self.chance(0.12):
            peer["notSelector"] = self.selector()
        if self.chance(0.3):
            only_global = "selector" in peer and self.chance(0.2)
            peer["namespaceSelector"] = "global()" if only_global else self.namespace_selector()
        elif self.shape.kubernetes and self.chance(0.1):
            by_label = {"selector": "role == 'api'"}
            peer["serviceAccounts"] = self.pick(({"names": self.some(ACCOUNTS)}, by_label))
        if self.chance(0.08 if peer else 0.6):
            peer["nets"] = self.nets(family)
        if self.chance(0.08):
            peer["notNets"] = self.nets(family)
        return peer

    def calico_rule(self, direction, actions=("Allow",) * 6 + ("Deny", "Deny", "Pass", "Log")):
        family = self.pick((4, *self.families))
        sides = {"source": {}, "destination": {}}
        far, near = ("source", "destination")[:: 1 if direction == "ingress" else -1]
        sides[far] = self.calico_peer(family)
        if self.chance(0.1):
            sides[near] = {"selector": self.selector()}
        rule = {"action": self.pick(actions)}
        choice = self.random.random()
        if choice < 0.55:
            rule["protocol"] = protocol = self.pick(("TCP", "TCP", "TCP", "UDP", "UDP", "SCTP"))
            if self.chance(0.8):
                sides["destination"]["ports"] = self.calico_ports(protocol)
            if self.chance(0.2):
                sides["destination"]["notPorts"] = self.calico_ports(protocol)
            if self.shape.source_ports and self.chance(0.3):
                sides["source"][self.pick(("ports", "notPorts"))] = self.calico_ports(protocol)
        elif choice < 0.65:
            rule["protocol"], echo = ("ICMP", 8) if family == 4 else ("ICMPv6", 128)
            if self.chance(0.7):
                match = self.pick(({"type": echo}, {"type": echo, "code": 0}, {"type": 3}))
                rule[self.pick(("icmp", "icmp", "notICMP"))] = match
        elif choice < 0.72:
            rule["notProtocol"] = self.pick(("TCP", "UDP", 132))
        elif choice < 0.75:
            rule["protocol"] = self.pick((6, 47, "UDPLite"))
        if self.chance(0.08):
            rule["ipVersion"] = family
        return rule | {side: match for side, match in sides.items() if match}

    def calico_policy(self, name):
        spec = {"selector": self.selector()}
        if self.chance(0.8):
            spec["order"] = self.pick((10, 100, 100, 999.5, 1000, 2000))
        if self.shape.tiers and self.chance(0.45):
            spec["tier"] = f"tier{self.random.randrange(self.shape.tiers)}"
            name = f"{spec['tier']}.{name}"
        directions = self.pick((["ingress"], ["ingress"], ["egress"], ["ingress", "egress"]))
        kind, metadata = "GlobalNetworkPolicy", {}
        if self.shape.host_endpoints and self.chance(0.4):
            spec["selector"] = self.pick(("has(host)", f"has(host) && {self.selector()}"))
            flavour = self.pick((None, None, "applyOnForward", "preDNAT", "doNotTrack"))
            spec |= {"applyOnForward": True, flavour: True} if flavour else {}
            directions = ["ingress"] if flavour == "preDNAT" else directions
        elif self.chance(0.55):
            kind, metadata = "NetworkPolicy", {"namespace": self.a_namespace()}
        elif self.chance(0.3):
            spec["namespaceSelector"] = self.namespace_selector()
        for direction in directions:
            spec[direction] = self.several(lambda way=direction: self.calico_rule(way), 1, 4)
            if self.chance(0.3):
                spec[direction].append({"action": self.pick(("Allow", "Pass"))})
        if self.chance(0.5):
            spec["types"] = [direction.title() for direction in directions]
        staged = "Staged" if self.chance(0.05) else ""
        return document(CALICO, staged + kind, name, spec, **metadata)

    # Kubernetes' policies

    def label_selector(self, label=None):
        key, values = label or self.label()
        choice = self.random.random()
        if choice < 0.15:
            return {}
        if choice < 0.7:
            return {"matchLabels": {key: self.pick(values)}}
        term = {"key": key, "operator": self.pick(("In", "In", "NotIn", "Exists", "DoesNotExist"))}
        if term["operator"].endswith("In"):
            term["values"] = self.some(values)
        return {"matchExpressions": [term]}

    def team_selector(self):
        return self.label_selector(("team", TEAMS))

    def kubernetes_peer(self):
        if self.chance(0.25):
            wide, narrow = OUTSIDE_NETS[family := self.pick(self.families)][:2]
            block = self.pick(({"cidr": self.nets(family)[0]}, {"cidr": wide, "except": [narrow]}))
            return {"ipBlock": block}
        both = {"podSelector": self.label_selector(), "namespaceSelector": self.team_selector()}
        return {key: both[key] for key in self.some(both)}

    def kubernetes_port(self):
        choice = self.random.random()
        if choice < 0.2:
            name = self.pick(PORT_NAMES)
            return {"protocol": PORT_NAMES[name][0], "port": name}
        port = {"protocol": self.pick(("TCP", "TCP", "UDP", "SCTP"))}
        if choice < 0.4:
            port["port"], port["endPort"] = self.port_range()
        elif choice < 0.93:
            port["port"] = self.pick(PORTS)
        return port

    def kubernetes_rule(self, peers):
        rule = {}
        if self.chance(0.85):
            rule[peers] = self.several(self.kubernetes_peer, 1, 3)
        if self.chance(0.7):
            rule["ports"] = self.several(self.kubernetes_port, 1, 3)
        return rule

    def kubernetes_policy(self, name):
        spec = {"podSelector": self.label_selector()}
        types = self.pick((["Ingress"], ["Ingress"], ["Egress"], ["Ingress", "Egress"]))
        spec["policyTypes"] = types
        for kind in types:
            peers = "from" if kind == "Ingress" else "to"
            spec[kind.lower()] = self.several(lambda key=peers: self.kubernetes_rule(key), 0, 3)
        api = "networking.k8s.io/v1"
        return document(api, "NetworkPolicy", name, spec, namespace=self.a_namespace())

    def admin_peer(self, outgoing=False):
        if outgoing and self.chance(0.25):
            return {"networks": self.nets(self.pick(self.families))}
        if self.chance(0.4):
            return {"namespaces": self.team_selector()}
        pods = {"namespaceSelector": self.team_selector(), "podSelector": self.label_selector()}
        return {"pods": pods}

    def admin_rule(self, peers, alpha2):
        rule = {
            "action": self.pick(("Accept" if alpha2 else "Allow", "Deny", "Pass")),
            peers: self.several(lambda: self.admin_peer(outgoing=peers == "to"), 1, 2),
        }
        protocol, (start, end) = self.pick(("TCP", "TCP", "UDP", "SCTP")), self.port_range()
        span = {"start": start, "end": end}
        if alpha2 and self.chance(0.8):
            port = self.pick(({"number": start}, {"range": span}))
            rule["protocols"] = [{protocol.lower(): {"destinationPort": port}}]
        elif not alpha2 and self.chance(0.8):
            single = {"portNumber": {"protocol": protocol, "port": start}}
            rule["ports"] = [self.pick((single, {"portRange": {"protocol": protocol} | span}))]
        return rule

    def admin_policy(self, name):
        alpha2 = self.chance(0.5)
        spec = {"priority": self.random.randrange(1000), "subject": self.admin_peer()}
        if alpha2:
            spec["tier"] = self.pick(("Admin", "Baseline"))
        for direction, peers in self.some((("ingress", "from"), ("egress", "to"))):
            spec[direction] = self.several(lambda key=peers: self.admin_rule(key, alpha2), 1, 3)
        version, kind = ("v1alpha2", "Cluster") if alpha2 else ("v1alpha1", "Admin")
        return document(f"policy.networking.k8s.io/{version}", f"{kind}NetworkPolicy", name, spec)
