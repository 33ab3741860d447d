"""Finds what other firewalls drop of the traffic that Ripstop needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.other_firewalls.listing import other_tables
from ripstop.kernel.other_firewalls.tables import DROP_BY_POLICY, BaseChain, Fate, Rule, Table
from ripstop.kernel.other_firewalls.traffic import Traffic, needed_traffic

UFW, FIREWALLD, DOCKER = "ufw", "firewalld", "Docker"


@dataclass(frozen=True)
class Blockage:
    firewall: str
    """`UFW`, `FIREWALLD` or `DOCKER`, or else the name of the table."""
    traffic: Traffic
    table: Table
    chain: BaseChain
    is_partial: bool
    """Some addresses or interfaces get through, which may be all that need to."""
    is_deliberate: bool
    """A rule that names the port drops it."""

    @property
    def is_problem(self) -> bool:
        return self.traffic.is_in_use and not self.is_partial


def find_blockages(settings: DataplaneSettings) -> list[Blockage]:
    """Raises OSError."""
    tables = list(other_tables())
    needed = needed_traffic(settings) if tables else []
    return [found for table in tables for each in needed for found in _blockages(table, each)]


def _blockages(table: Table, traffic: Traffic) -> Iterator[Blockage]:
    for chain in table.base_chains:
        stopped: list[tuple[bool, Rule]] = []
        for ways in traffic.packets:
            fates = [table.fate(chain, packet) for packet in ways if table.sees(chain, packet)]
            if fates and all(fate is not Fate.PASSES for fate, _ in fates):
                stopped.append((any(fate is Fate.DEPENDS for fate, _ in fates), fates[0][1]))
        if stopped:
            is_partial, rule = min(stopped, key=lambda each: each[0])
            firewall = _owner(table, chain, rule)
            yield Blockage(firewall, traffic, table, chain, is_partial, rule.names_port)


def _owner(table: Table, chain: BaseChain, rule: Rule) -> str:
    chains = table.chains.keys()
    if table.name == "firewalld" or chains & {"INPUT_ZONES", "INPUT_POLICIES"}:
        return FIREWALLD
    # A disabled ufw leaves some of its chains, but not these.
    if chains & {"ufw-user-input", "ufw6-user-input"}:
        return UFW
    if "DOCKER-USER" in chains and chain.hook == "forward" and rule is DROP_BY_POLICY:
        return DOCKER
    return str(table)


def by_firewall(blockages: Iterable[Blockage]) -> dict[str, list[Blockage]]:
    groups: dict[str, list[Blockage]] = {}
    for each in blockages:
        groups.setdefault(each.firewall, []).append(each)
    return groups


def traffic_names(blockages: Iterable[Blockage]) -> str:
    *others, last = dict.fromkeys(each.traffic.name for each in blockages)
    return f"{', '.join(others)} and {last}" if others else last
