"""A randomly edited desired state, and the plainest possible judge of packets under it."""

from fnmatch import fnmatchcase
from functools import cache
from ipaddress import ip_address, ip_network

from ripstop.host.state import DesiredState
from ripstop.messages import dataplane_pb2 as pb
from tests.support import desired as say
from tests.support.wire import TCP, UDP, Packet

WORKLOADS = range(1, 5)
OUTSIDE = {
    4: [f"10.9.{n % 3}.{n}" for n in range(1, 9)],
    6: [f"fd09:{n % 3 + 1}::{n}" for n in range(1, 9)],
}
_ADDRESSES = [a for n in WORKLOADS for a in say.addresses(n)] + OUTSIDE[4] + OUTSIDE[6]
_NETS = [
    "10.9.0.0/16",
    "10.9.1.0/24",
    "10.0.0.0/30",
    "0.0.0.0/0",
    "fd09::/16",
    "fd09:1::/32",
    "::/0",
]
SETS = [f"set{n}" for n in range(14)]
_PORT_SETS = ["ports0", "ports1"]
PORTS = range(80, 100)
_NUMBERS = {"tcp": TCP, "udp": UDP, "icmp": 1, "icmpv6": 58}
_network = cache(ip_network)
_address = cache(ip_address)


class RandomState:
    def __init__(self, random, settings=None, policies=30, extended=False, negation=0.3):
        self.random = random
        self._negation = negation
        self.extended = extended
        self.desired = DesiredState(settings)
        self.sets, self.policies, self.profiles, self.workloads = {}, {}, {}, {}
        self._names = [f"policy{n}" for n in range(policies)]
        for name in SETS + _PORT_SETS:
            self._new_set(name)
        for name in self._names:
            self._new_policy(name)
        for name in ("first", "second"):
            self._new_profile(name)
        for number in WORKLOADS:
            self._new_workload(number)

    def afresh(self):
        """The same state, with no history."""
        desired = DesiredState(self.desired.settings)
        for name, members in self.sets.items():
            say.set_members(desired, name, *members)
        for name, policy in self.policies.items():
            say.put_policy(desired, name, policy)
        for name, profile in self.profiles.items():
            say.put_profile(desired, name, profile)
        for number, fields in self.workloads.items():
            say.set_workload(desired, number, *fields["tiers"], profile_ids=fields["profiles"])
        return desired

    def edit(self):
        pick = self.random.choice
        match self.random.randrange(10):
            case 0 | 1 | 2:
                name = pick(SETS + _PORT_SETS)
                members = set(self._members(name))
                added, removed = members - self.sets[name], members & self.sets[name]
                self.sets[name] ^= members
                say.change_members(self.desired, name, sorted(added), sorted(removed))
            case 3:
                self._new_set(pick(SETS + _PORT_SETS))
            case 4 | 5 | 6:
                self._new_policy(pick(self._names))
            case 7:
                self._new_profile(pick(list(self.profiles)))
            case 8:
                self._new_workload(pick(WORKLOADS))
            case _ if self.workloads.pop(number := pick(WORKLOADS), None):
                self.desired.remove_workload(f"cali{number}")
            case _:
                self._new_workload(number)

    def _some(self, items, most):
        return self.random.sample(items, self.random.randint(1, most))

    def _members(self, name):
        members = self._some(_ADDRESSES, 8)
        if name in _PORT_SETS:
            pick = self.random.choice
            return [f"{a},{pick(['tcp', 'udp'])}:{port}" for a in members for port in PORTS[::3]]
        return members + (self._some(_NETS, 2) if self.random.random() < 0.1 else [])

    def _new_set(self, name):
        self.sets[name] = set(self._members(name) if self.random.random() < 0.9 else ())
        say.set_members(self.desired, name, *sorted(self.sets[name]))

    def _rules(self):
        return {f"{way}bound_rules": self._some_rules() for way in ("in", "out")}

    def _some_rules(self):
        return [self._rule() for _ in range(self.random.randint(0, 6))]

    def _new_policy(self, name):
        self.policies[name] = pb.Policy(**self._rules())
        say.put_policy(self.desired, name, self.policies[name])

    def _new_profile(self, name):
        rules = {way: [*some, say.rule()] for way, some in self._rules().items()}
        self.profiles[name] = pb.Profile(**rules)
        say.put_profile(self.desired, name, self.profiles[name])

    def _new_workload(self, number):
        most = len(self._names)
        tiers = [
            say.tier(
                self._some(self._names, most),
                self._some(self._names, most)[1:],
                self.random.choice(["Deny", "Pass", "Pass"]),
            )
            for _ in range(self.random.randint(1, 2))
        ]
        profiles = self._some(list(self.profiles), 2)
        self.workloads[number] = {"tiers": tiers, "profiles": profiles}
        say.set_workload(self.desired, number, *tiers, profile_ids=profiles)

    def _ranges(self, ports):
        pick = self.random.choice
        return [{"first": n, "last": n + pick([0, 0, 0, 1, 4])} for n in self._some(ports, 3)]

    def _rule(self):
        chance, pick = self.random.random, self.random.choice
        protocol = pick(["tcp", "tcp", "udp", "udp", "udp", "icmp", "icmpv6", None])
        fields = {"ip_version": pick([0] * 8 + [4, 6])}
        options = [("{}_ip_set_ids", 0.45, lambda: self._some(SETS, 2 if chance() < 0.2 else 1))]
        options += [("{}_nets", 0.2, lambda: self._some(_NETS + _ADDRESSES, pick([2, 14])))]
        options += [("{}_named_port_ip_set_ids", 0.04, lambda: self._some(_PORT_SETS, 2))]
        for template, likelihood, make in options:
            for side in ("src", "dst"):
                for no, factor in (("", 1), ("not_", self._negation)):
                    if chance() < likelihood * factor:
                        fields[no + template.format(side)] = make()
        if protocol in ("tcp", "udp"):
            for field, likelihood in (("dst_ports", 0.9), ("not_dst_ports", self._negation / 3)):
                if chance() < likelihood:
                    fields[field] = self._ranges(PORTS)
            if chance() < 0.1:
                fields[pick(["src_ports", "not_src_ports"])] = [{"first": 0, "last": 30_000}]
        elif protocol:
            kind = 8 if protocol == "icmp" else 128
            field = pick(["icmp_type", "not_icmp_type"])
            fields |= pick([{field: kind}, {f"{field}_code": {"type": kind, "code": pick([0, 1])}}])
        else:
            fields["not_protocol"] = {"name": pick(["tcp", "udp"])}
            if chance() < 0.3:
                fields["dst_ip_port_set_ids"] = [pick(_PORT_SETS)]
            else:
                fields["src_ip_set_ids"] = [pick(SETS)]
        action = pick(["allow"] * 4 + ["deny", "deny", "pass", "log"])
        return self._finished(action, protocol, fields)

    def _finished(self, action, protocol, fields):
        chance, pick = self.random.random, self.random.choice
        if self.extended:
            for field in ("interfaces", "not_interfaces"):
                if chance() < 0.3:
                    fields[field] = self._some(["eth0", "eth*", "cali1", "cali2", "cal*"], 2)
            if action == "allow" and chance() < 0.3:
                fields["rate_limit"] = {"count": 10_000, "unit": "second", "burst": 10_000}
            action = pick(["deny", "reject"]) if action == "deny" else action
        return say.rule(action, protocol, **fields)

    def packet(self):
        """Its way in, itself, and its way out."""
        pick = self.random.choice
        family = pick([4, 6])
        ends = [(f"cali{n}", say.addresses(n)[family == 6]) for n in WORKLOADS]
        ends += [("eth0", pick(OUTSIDE[family])) for _ in range(3)]
        (entry, source), (way_out, destination) = self.random.sample(ends, 2)
        if entry == way_out:
            return self.packet()
        packet = Packet(source, destination, pick([TCP, UDP]), pick(PORTS))
        if self.random.random() < 0.15:
            echo = (1, 8) if family == 4 else (58, 128)
            packet = Packet(source, destination, *echo, pick([0, 1]))
        return self.again((entry, packet, way_out))

    def again(self, probe):
        """As a new connection."""
        entry, packet, way_out = probe
        if packet.protocol in (TCP, UDP):
            packet = packet._replace(source_port=self.random.randrange(1024, 60_000))
        return entry, packet, way_out

    def allows(self, entry, packet, way_out):
        leaves = self._passes(entry, "egress", packet, way_out)
        return leaves and self._passes(way_out, "ingress", packet, entry)

    def _passes(self, interface, direction, packet, by):
        if interface == "eth0":
            return True
        workload = self.workloads.get(int(interface[4:]))
        if workload is None:
            return False
        for tier in workload["tiers"]:
            policies = [self.policies[p.name] for p in getattr(tier, f"{direction}_policies")]
            action = self._first(policies, direction, packet, by)
            if action in ("allow", "deny"):
                return action == "allow"
            if policies and action is None and tier.default_action == "Deny":
                return False
        for name in workload["profiles"]:
            if (action := self._first([self.profiles[name]], direction, packet, by)) in (
                "allow",
                "deny",
            ):
                return action == "allow"
        return False

    def _first(self, policies, direction, packet, by):
        for policy in policies:
            for rule in policy.inbound_rules if direction == "ingress" else policy.outbound_rules:
                is_listed = any(fnmatchcase(by, name) for name in rule.interfaces or ["*"])
                crosses = is_listed and not any(fnmatchcase(by, n) for n in rule.not_interfaces)
                if rule.action != "log" and crosses and self._matches(rule, packet):
                    return "deny" if rule.action == "reject" else rule.action
        return None

    def _matches(self, rule, packet):
        icmp = (packet.port, packet.source_port)
        family_icmp = packet.protocol == (1 if packet.family == 4 else 58)
        tests = {
            "ip_version": lambda version: version == packet.family,
            "protocol": lambda protocol: _NUMBERS[protocol.name] == packet.protocol,
            "icmp_type": lambda kind: family_icmp and kind == icmp[0],
            "icmp_type_code": lambda pair: family_icmp and (pair.type, pair.code) == icmp,
        }
        for field, value in rule.ListFields():
            test = tests.get(field.name.removeprefix("not_"))
            if test and test(value) == field.name.startswith("not_"):
                return False
        return self._end_matches(rule, "src", packet, packet.source, packet.source_port) and (
            self._end_matches(rule, "dst", packet, packet.destination, packet.port)
        )

    def _end_matches(self, rule, side, packet, address, port):
        def field(name):
            return getattr(rule, name.format(side), ())

        def within(nets):
            return any(_address(address) in _network(net) for net in nets)

        def on_port(no):
            ranges, named = field(no + "{}_ports"), field(no + "{}_named_port_ip_set_ids")
            hit = any(r.first <= port <= r.last for r in ranges)
            return [hit or any(member in self.sets[s] for s in named)] if ranges or named else []

        member = f"{address},{ {TCP: 'tcp', UDP: 'udp'}.get(packet.protocol) }:{port}"
        not_nets = field("not_{}_nets")
        return (
            (not field("{}_nets") or within(field("{}_nets")))
            and (not not_nets or any(_network(n).version == packet.family for n in not_nets))
            and not within(not_nets)
            and all(within(self.sets[name]) for name in field("{}_ip_set_ids"))
            and not any(within(self.sets[name]) for name in field("not_{}_ip_set_ids"))
            and all(member in self.sets[name] for name in field("{}_ip_port_set_ids"))
            and all(on_port(""))
            and not any(on_port("not_"))
        )


class SimilarLists(RandomState):
    """The workloads' lists are mostly the same policies in the same order, and change a little."""

    def __init__(self, random, settings=None, policies=16, **options):
        self._order = [f"policy{n}" for n in range(policies)]
        self._for_all = set(random.sample(self._order, policies * 3 // 4))
        self._exceptions = {number: {random.choice(self._order)} for number in WORKLOADS}
        super().__init__(random, settings, policies, **options)

    def edit(self):
        pick = self.random.choice
        match self.random.randrange(6):
            case 0:
                self._for_all ^= {pick(self._order)}
            case 1:
                moved = self._order.pop(self.random.randrange(len(self._order)))
                self._order.insert(pick([0, 1, 1, len(self._order)]), moved)
            case 2:
                self._exceptions[pick(WORKLOADS)] = set(self._some(self._order, 3)[1:])
            case _:
                return super().edit()
        for number in self.workloads:
            self._new_workload(number)
        return None

    def _new_workload(self, number):
        chosen = self._for_all ^ self._exceptions[number]
        names = [name for name in self._order if name in chosen]
        self.workloads[number] = {"tiers": [say.tier(names, names, "Pass")], "profiles": ["first"]}
        say.set_workload(
            self.desired, number, *self.workloads[number]["tiers"], profile_ids=["first"]
        )
