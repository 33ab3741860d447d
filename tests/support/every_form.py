"""A ruleset with each match, action and key of the rule form."""

from ipaddress import ip_address, ip_network

from ripstop.host.addresses import Cidr
from ripstop.host.policies import RateLimit
from ripstop.rules import form as f
from ripstop.rules.form import Key, Side, Stage, State, Statement, rule
from ripstop.rules.ruleset import Ruleset

_LATER = State.EXPECTED, State.CONFIRMED


def every_form(family):
    network = ip_network("10.1.0.0/20" if family == 4 else "fd00:1::/44")
    address = ip_address(network[7]).packed
    net, single = Cidr(network[0].packed, network.prefixlen), Cidr(address, len(address) * 8)
    tcp, icmp = f.Protocol(6), f.Protocol(1 if family == 4 else 58)
    ruleset = Ruleset(family)
    ruleset.put("target", f.Chain(Stage.NAT, ()))
    elements = {
        Key.ADDRESS: address,
        Key.NET: net,
        Key.ADDRESS_AND_PORT: (address, 17, 53),
        Key.INTERFACE_AND_ADDRESS: ("cali1", address),
        Key.SWITCH: True,
    }
    cases = {
        Key.INTERFACE: "cali1",
        Key.MARK: 0x100,
        Key.SCRATCH: 0x40003,
        Key.ADDRESS_RANGE: (int(network[3]), int(network[9])),
        Key.PORT_RANGE: (1000, 65535),
    }
    for key, element in elements.items():
        ruleset.put(f"s-{key}", f.Set(key, {element: None}))
    for key, case in cases.items():
        item = f.Dispatch(Stage.NAT, key, Side.SOURCE, Statement.RETURN, {case: "target"}, 0xF00)
        ruleset.put(f"d-{key}", item)
    ruleset.put("identities", f.Set(Key.IDENTITY, {address: 0xFEDCBA98}))
    ruleset.use_expiring("timed-x")

    tests = [(f.Rate(20),), (f.ScratchBits(1, 3),), (f.OriginalDestination(address),)]
    tests += [(tcp, f.OriginalDestination(address, 80))]
    for no in (False, True):
        tests += [(f.Protocol(132, no),), (f.Mark(0x100, 0x300, no),)]
        tests += [(icmp, f.Icmp(3, code, no)) for code in (None, 0, 4)]
        tests += [(f.Connection(state, no),) for state in State if state not in _LATER]
        tests += [(f.ScratchAbove(bound, no),) for bound in (0, 0x40003)]
        for side in Side:
            tests += [(f.Net(side, cidr, no),) for cidr in (net, single)]
            tests += [(tcp, f.Ports(side, 80, last, no)) for last in (80, 300)]
            tests += [(f.InSet(f"s-{key}", key, side, no),) for key in elements]
            tests += [(f.InSet("timed-x", Key.EXPIRING, side, no),)]
            tests += [(f.Interface(side, "cali", is_prefix=no), f.Local(side))]
    actions = [*Statement, f.Jump("target"), f.Goto("target"), f.Drop(f.Reason.POLICY)]
    actions += [f.SetMark(0x100, 0x300), f.SetMark(0, 0x300), f.Log("a: "), f.Log("A1|b", 0)]
    actions += [f.Translate(side, address, port) for side in Side for port in (None, 8080)]
    actions += [f.SetScratch(value) for value in (0, 0x40003, 0xFFFFFFFF)]
    actions += [f.LoadScratch("identities", Key.IDENTITY, Side.DESTINATION)]
    if family == 4:
        flows = ruleset.put("flows", f.Set(Key.FLOW))
        actions += [f.LoadScratch(flows, Key.FLOW, Side.SOURCE), f.Remember(flows, Side.SOURCE)]
    rules = [rule(*matches, Statement.ACCEPT, note="a note") for matches in tests]
    rules += [rule(tcp, action) for action in actions]
    # New forms go here, after the rules whose digests a test pins.
    stamps = ruleset.put("stamps", f.Set(Key.CONNECTION_MARK, {0x11000000: None}))
    later = [f.InSet(stamps, Key.CONNECTION_MARK)]
    for no in (False, True):
        later += [f.ConnectionMark(0x100, 0x300, no), f.Syn(no), f.Connection(State.EXPECTED, no)]
        later += [f.OriginalNet(cidr, no) for cidr in (net, single)]
        later += [f.OriginalPorts(80, last, no) for last in (80, 300)]
        later += [f.Interface(Side.SOURCE, "lo", negated=no)]
    meter = ruleset.use_expiring("timedr-x")
    later += [f.Connection(State.CONFIRMED), f.OverRate(meter, RateLimit(12, "minute", 6))]
    rules += [rule(tcp, match, f.SetConnectionMark(0x100, 0x300)) for match in later]
    rules += [rule(tcp, each) for each in (f.Reject(), f.Reject(True), f.AddSource(meter, 30))]
    for cidr in (net, single):
        name = ruleset.put(f"prefixes-{cidr.length}", f.Set(Key.PREFIX, {cidr: None}))
        tests = (f.InSet(name, Key.PREFIX, side, length=cidr.length) for side in Side)
        rules += [rule(test, Statement.RETURN) for test in tests]
    rules.append(rule(f.NoReversePath(), Statement.DISCARD))
    for key, case, length in ((Key.PREFIX, net, net.length), (Key.PORT_PREFIX, 8192, 10)):
        blocks = f.Dispatch(
            Stage.NAT, key, Side.SOURCE, Statement.RETURN, {case: "target"}, length, 2
        )
        ruleset.put(f"z-{key}", blocks)
    ranks = ruleset.put("ranks", f.Set(Key.SCRATCH_AND_PORT, {(0x40003, 17, 53): 0xFEDCBA98}))
    rules.append(rule(f.LoadScratch(ranks, Key.SCRATCH_AND_PORT, Side.DESTINATION)))
    rules.append(rule(f.FromSocket(), Statement.RETURN))
    ruleset.put("forms", f.Chain(Stage.NAT, tuple(rules)))
    for hook in f.Hook:
        ruleset.put(hook.value, f.Chain(hook.stage, (), hook))
    return ruleset
