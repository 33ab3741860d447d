"""Bringing DNS traffic to the resolver.

A question to the resolver's own address is redirected. One to another trusted server takes its
ordinary way, through service translation and both ends' policies. Its answer is then handed to the
resolver and dropped, and the resolver sends it on once the addresses in it are open. For the
flow log, answers are only copied.
"""

from collections.abc import Iterator

from ripstop.host.addresses import Cidr, family_of, pack, unpack
from ripstop.host.state import DesiredState
from ripstop.rules import dns
from ripstop.rules.form import (
    ICMP,
    TCP,
    UDP,
    Action,
    Chain,
    Connection,
    InSet,
    Interface,
    Jump,
    Key,
    Log,
    Match,
    Net,
    OriginalDestination,
    Ports,
    Protocol,
    Rule,
    Set,
    Side,
    Stage,
    State,
    Statement,
    Translate,
    rule,
)
from ripstop.rules.ruleset import Ruleset

_SOURCE, _DESTINATION = Side.SOURCE, Side.DESTINATION


def _port(protocol: int, side: Side, port: int = dns.DNS_PORT) -> tuple[Match, ...]:
    return Protocol(protocol), Ports(side, port, port)


class ResolverRules:
    """For the resolver's own address. There are none unless a workload here has a name."""

    def __init__(self, ruleset: Ruleset, desired: DesiredState) -> None:
        self._family = ruleset.family
        self._prefixes = desired.settings.interface_prefixes
        self._protocols = (UDP, TCP) if desired.has_resolver else ()
        self._address = pack(dns.RESOLVER[self._family])
        self._listener = pack(dns.LISTENER[self._family])

    def redirects(self) -> Iterator[Rule]:
        for protocol in self._protocols:
            for prefix in self._prefixes:
                yield rule(
                    *_port(protocol, _DESTINATION),
                    Net(_DESTINATION, Cidr.of(self._address)),
                    Interface(_SOURCE, prefix, is_prefix=True),
                    Translate(_DESTINATION, self._listener, dns.LISTENER_PORT),
                    note="to the resolver",
                )

    def admissions(self, accept: Action) -> Iterator[Rule]:
        """Whatever the workload's policy says. The resolver knows whom it serves."""
        for protocol in self._protocols:
            yield rule(
                *_port(protocol, _DESTINATION, dns.LISTENER_PORT),
                Net(_DESTINATION, Cidr.of(self._listener)),
                OriginalDestination(self._address),
                accept,
                note="to the resolver",
            )

    def answers(self, action: Action) -> Iterator[Rule]:
        """Like the questions, they are not judged."""
        if self._protocols:
            yield rule(OriginalDestination(self._address, dns.DNS_PORT), action)

    def strangers(self) -> Iterator[Rule]:
        """In IPv6 the resolver has to listen on every address."""
        is_new = Connection(State.KNOWN, negated=True)
        for protocol in self._protocols if self._family == 6 else ():
            yield rule(*_port(protocol, _DESTINATION, dns.LISTENER_PORT), is_new, Statement.DISCARD)

    def silence(self) -> Iterator[Rule]:
        """While the agent restarts. A client gives up at a refusal, but repeats a lost question."""
        if self._protocols:
            refusal = (
                Protocol(ICMP[self._family]),
                Connection(State.DNAT),
                OriginalDestination(self._address),
            )
            yield rule(*refusal, Statement.DISCARD, note="the resolver is away")


def copy_answers(ruleset: Ruleset, desired: DesiredState) -> Iterator[Rule]:
    """As they arrive. No packet is held or stopped."""
    for server in sorted(desired.logged_name_servers):
        if family_of(server) == ruleset.family:
            is_answer = Connection(State.REPLY), OriginalDestination(server, dns.DNS_PORT)
            yield rule(*is_answer, Log(dns.COPY, dns.COPY_GROUP), note="DNS for the flow log")


class WatchRules:
    """For other servers. There are none unless a rule in force here names a domain."""

    def __init__(self, ruleset: Ruleset, desired: DesiredState) -> None:
        self._ruleset = ruleset
        self._servers = sorted(a for a in desired.name_servers if family_of(a) == ruleset.family)

    def questions(self) -> Iterator[Rule]:
        """Before any translation. The resolver gets a copy, so that it knows what was asked."""
        if self._servers:
            ends = self._is_server(_DESTINATION), self._is_watched(_SOURCE)
            yield rule(*_port(UDP, _DESTINATION), *ends, Log(dns.QUESTION, dns.LOG_GROUP))

    def answers(self) -> Iterator[Rule]:
        """After policy. The log's prefix is the address that the client expects to hear from."""
        if self._servers:
            takes = (
                rule(Protocol(protocol), OriginalDestination(server, dns.DNS_PORT), action)
                for server in self._servers
                for protocol in (UDP, TCP)
                for action in (Log(unpack(server), dns.LOG_GROUP), Statement.DISCARD)
            )
            take = self._ruleset.put("dns-answers", Chain(Stage.FILTER, tuple(takes)))
            yield rule(Connection(State.REPLY), self._is_watched(_DESTINATION), Jump(take))

    def sent_on(self, action: Action, *more: Match) -> Iterator[Rule]:
        """The resolver's copy of an answer, on its way out of this host or round its loopback.

        It has been tracked, translated and judged already.
        """
        for protocol in (UDP, TCP) if self._servers else ():
            ends = self._is_server(_SOURCE), self._is_watched(_DESTINATION)
            yield rule(*_port(protocol, _SOURCE), *more, *ends, action, note="from the resolver")

    def _is_server(self, side: Side) -> InSet:
        servers = Set(Key.ADDRESS, dict.fromkeys(self._servers))
        return InSet(self._ruleset.put("dns-servers", servers), Key.ADDRESS, side)

    def _is_watched(self, side: Side) -> InSet:
        return InSet(self._ruleset.use_expiring(dns.WATCHED), Key.EXPIRING, side)
