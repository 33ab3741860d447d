"""Reads the output of `iptables-save -t filter`."""

import re
from collections.abc import Iterator

from ripstop.kernel.other_firewalls.tables import (
    CLIENT_PORT,
    Action,
    BaseChain,
    Match,
    Rule,
    Table,
    is_in,
    is_named,
    negated,
    unknown,
)

_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\S+')
_VERDICTS: dict[str, Action] = {
    "ACCEPT": "accept",
    "NFQUEUE": "accept",
    "DROP": "drop",
    "REJECT": "drop",
    "RETURN": "return",
}
_SKIPPED = ("-A RS-", "-A KUBE-SERVICES ")
"""Our own rules, and kube-proxy's answer for a Service with no endpoints: that is no firewall."""
_PROTOCOLS = {"6": "tcp", "17": "udp"}


def read_table(text: str, family: str, program: str) -> Table:
    table = Table(family, "filter", program)
    for line in text.splitlines():
        if line.startswith(":"):
            name, policy, *_ = line[1:].split()
            table.chains[name] = []
            if policy != "-":
                table.base_chains.append(BaseChain(name, name.lower(), policy == "DROP"))
        elif line.startswith("-A ") and not line.startswith(_SKIPPED):
            _, chain, *words = _WORD.findall(line)
            if rule := _rule(words, table):
                table.chains[chain].append(rule)
    return table


def _options(words: list[str]) -> Iterator[tuple[str, str, bool]]:
    for place, word in enumerate(words):
        if word.startswith("-") and words[place - 1 : place] != ["--comment"]:
            yield word, "".join(words[place + 1 : place + 2]), words[place - 1 : place] == ["!"]


def _rule(words: list[str], table: Table) -> Rule | None:
    """None if it decides nothing, as a rule that only logs."""
    matches: list[Match] = []
    names_port = False
    for option, value, is_negated in _options(words):
        if option in ("-j", "-g"):
            if value.startswith("RS-"):
                # Our own iptables backend settles workloads' packets, and leaves the rest.
                return Rule((lambda packet: packet.is_workloads,), "accept")
            if value in table.chains:
                return Rule(tuple(matches), "jump" if option == "-j" else "goto", value)
            action = _VERDICTS.get(value)
            return Rule(tuple(matches), action, names_port=names_port) if action else None
        if option not in ("-m", "--comment"):
            names_port |= option in ("--dport", "--dports") and not is_negated
            match = _match(option, value)
            matches.append(negated(match) if is_negated else match)
    return None


def _match(option: str, value: str) -> Match:
    values = value.split(",")
    matches: dict[str, Match] = {
        "-i": lambda packet: is_named(packet.in_interface, value, "+"),
        "-o": lambda packet: is_named(packet.out_interface, value, "+"),
        "-s": lambda packet: is_in(packet.source, value),
        "-d": lambda packet: is_in(packet.destination, value),
        "-p": lambda packet: _PROTOCOLS.get(value, value) in (packet.protocol, "all"),
        "--dport": lambda packet: _has_port(values, packet.port),
        "--sport": lambda _: _has_port(values, CLIENT_PORT),
        "--ctstate": lambda packet: "NEW" in values or ("DNAT" in values and packet.is_translated),
        "--dst-type": lambda packet: ("LOCAL" if packet.hook == "input" else "UNICAST") in values,
        # kube-proxy accepts what it has marked, and it marks none of these.
        "--mark": lambda _: not int(value.partition("/")[0], 0),
    }
    aliases = {"--dports": "--dport", "--sports": "--sport", "--state": "--ctstate"}
    return matches.get(aliases.get(option, option), unknown)


def _has_port(ranges: list[str], port: int) -> bool:
    ends = (each.split(":") for each in ranges)
    return any(int(each[0]) <= port <= int(each[-1]) for each in ends)
