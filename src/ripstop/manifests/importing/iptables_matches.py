"""What the options of one iptables rule say about the first packet of a connection."""

from dataclasses import dataclass
from math import ceil

from ripstop.manifests.importing import words
from ripstop.manifests.importing.firewall import Rate, refusal
from ripstop.manifests.importing.iptables_files import Line, Option
from ripstop.manifests.importing.match import (
    ANYTHING,
    LOOPBACK,
    Match,
    UnsupportedError,
    on_nets,
    other_ports,
)
from ripstop.manifests.importing.words import BadValueError
from ripstop.manifests.problems import quoted
from ripstop.policy.network import PORT_PROTOCOLS
from ripstop.policy.policies import Direction

_MODULES = (
    *("tcp", "udp", "sctp", "icmp", "icmp6", "icmpv6", "multiport", "iprange"),
    *("comment", "conntrack", "state", "limit", "recent"),
)
_STATES = {"NEW", "ESTABLISHED", "RELATED", "INVALID", "UNTRACKED"}
_SIDES = {"-s": "source", "--src-range": "source"} | dict.fromkeys(
    ("-d", "--dst-range"), "destination"
)
# They are no condition, or are read with the option that they belong to.
_PASSED_OVER = (
    *("-j", "-g", "-c", "--comment", "--reject-with", "--limit", "--limit-burst", "--set"),
    *("--update", "--rcheck", "--name", "--rsource", "--seconds", "--hitcount", "--mask", "--rttl"),
)


@dataclass
class Conditions:
    match: Match | None = ANYTHING
    """None if no connection starts with such a packet. It is wider than the rule if `lacking`."""
    lacking: str = ""
    """The first condition that Ripstop's rules cannot express."""
    is_for_replies: bool = False
    is_for_odd_flags: bool = False
    shared_rate: Rate | None = None
    """It matches up to this rate, of all sources together."""
    excess_of: Rate | None = None
    """It matches a source that is over this rate."""


def conditions(line: Line, direction: Direction, version: int) -> Conditions:
    found = Conditions()
    try:
        for option in line.options:
            try:
                _read_rate(option, line, found)
                match = _match(option, line, direction, version, found)
                found.match = found.match and match and found.match & match
            except UnsupportedError as error:
                found.lacking = found.lacking or str(error)
    except BadValueError as error:
        raise refusal(line.origin, *error.args) from None
    return found


def _match(
    option: Option, line: Line, direction: Direction, version: int, found: Conditions
) -> Match | None:
    name, negated, value = option.name, option.negated, " ".join(option.values)
    if name == "-m" and value not in _MODULES:
        raise UnsupportedError(f"the match {quoted(value)}")
    if name == "-m" or (name in _PASSED_OVER and not negated):
        return ANYTHING
    if name in ("-4", "-6"):
        return ANYTHING if name == f"-{version}" else None
    if name == "-f":  # Connection tracking joins fragments before any rule sees them.
        return ANYTHING if negated else None
    if name == "-p":
        protocol = words.protocol(value)
        return (Match(not_protocol=protocol) if protocol else None) if negated else Match(protocol)
    if name in _SIDES:
        return _addresses(option, line, version)
    if name in ("--dport", "--sport"):
        return _ports(option, line)
    if name == "--icmp-type" and not negated:
        return words.icmp(value, version)
    if name == ("-i" if direction is Direction.INGRESS else "-o"):
        interface = words.interface(value)
        if interface == "*":
            return None if negated else ANYTHING
        if negated:  # Ripstop never judges loopback, so it need not be excepted.
            return ANYTHING if interface == LOOPBACK else Match(not_interfaces=(interface,))
        return Match(interfaces=(interface,))
    if name == "--ctstate" and (states := set(value.upper().split(","))) <= _STATES:
        found.is_for_replies = ("ESTABLISHED" in states) != negated
        return ANYTHING if ("NEW" in states) != negated else None
    if name == "--syn" or (name == "--tcp-flags" and len(option.values) == 2):
        examined, expected = (set(f.upper().split(",")) for f in option.values or ("SYN", "SYN"))
        set_in_a_syn = {"SYN"} if examined & {"SYN", "ALL"} else set()
        found.is_for_odd_flags = (expected - {"NONE"} == set_in_a_syn) == negated
        return None if found.is_for_odd_flags else ANYTHING
    raise UnsupportedError(f"the option {quoted('! ' * negated + name)}")


def _addresses(option: Option, line: Line, version: int) -> Match | None:
    value = " ".join(option.values)
    nets = tuple(net for text in value.split(",") for net in words.nets(text))
    if any(net.version != version for net in nets):
        if line.has("-4") or line.has("-6"):
            return None
        cure = "keep each family's rules in a file of its own"
        raise BadValueError(f"{quoted(value)} is among the rules for IPv{version}", cure)
    return on_nets(_SIDES[option.name], nets, option.negated)


def _ports(option: Option, line: Line) -> Match | None:
    if not line.has("-p"):
        raise BadValueError(f"{option.name} needs a protocol", "add -p tcp or -p udp")
    if (protocol := words.protocol(line.value("-p"))) not in PORT_PROTOCOLS:
        raise UnsupportedError(f"ports of the protocol {quoted(line.value('-p'))}")
    texts = " ".join(option.values).split(",")
    if len(texts) > 15:
        raise BadValueError("iptables takes at most 15 ports in a rule", "save the rules again")
    ranges = tuple(each for text in texts for each in words.ports(text, ":"))
    if not (ranges := other_ports(ranges) if option.negated else ranges):
        return None
    if option.name == "--dport":
        return Match(protocol, ports=ranges)
    return Match(protocol, source_ports=ranges)


def _read_rate(option: Option, line: Line, found: Conditions) -> None:
    if (option.name, option.values) == ("-m", ["limit"]):
        rate, burst = line.value("--limit") or "3/hour", line.value("--limit-burst") or "5"
        found.shared_rate = words.rate(rate, burst)
    elif option.name in ("--update", "--rcheck"):
        is_by_address = set(line.value("--mask").replace("255", "").lower()) <= set(".:f")
        if not (line.has("--hitcount") and line.has("--seconds") and is_by_address):
            raise UnsupportedError("lists of recent addresses")
        hits = words.number(line.value("--hitcount"), "a count", 1, 65535)
        seconds = words.number(line.value("--seconds"), "a time", 1, 10**9)
        unit, length = ("minute", 60) if seconds <= 60 else ("day", 86_400)
        found.excess_of = words.rate(f"{ceil(hits * length / seconds)}/{unit}", str(hits))
