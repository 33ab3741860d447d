"""Reads the output of `iptables-save` and `ip6tables-save`."""

import re
from collections.abc import Sequence
from pathlib import Path

from ripstop.manifests.importing.firewall import (
    ROUTING,
    VERSIONS,
    Action,
    Effect,
    Firewall,
    read_text,
    refusal,
)
from ripstop.manifests.importing.iptables_chains import CHAINS, add_filter
from ripstop.manifests.importing.iptables_files import VERDICTS, Chain, Line, Table, read_tables
from ripstop.policy.base import Origin

_PROGRAMS = {4: "iptables-save", 6: "ip6tables-save"}
_HIDDEN_TABLES = re.compile(r"# (Warning: ip6?tables-legacy tables|Table .* incompatible)")
_DOCKERS_INTERFACE = re.compile(r"docker0|br-[0-9a-f]{12}")


def read(paths: Sequence[Path]) -> Firewall:
    """Of two files that do not show their family, the first is IPv4's. Raises `ManifestError`."""
    firewall = Firewall(Origin(str(paths[0])))
    filters: dict[int, Table] = {}
    given = set()
    for place, path in enumerate(paths):
        text = read_text(path)
        for number, line in enumerate(text.split("\n"), start=1):
            if _HIDDEN_TABLES.match(line):
                message = "this host has more rules, which this output does not show"
                firewall.differs(Origin(str(path), number), Effect.EITHER, message)
        tables = read_tables(text, str(path))
        named = re.search(r"(?:v|ip)([46])(?![0-9])", path.name)
        assumed = _shown_version(tables) or (int(named[1]) if named else 6 if place else 4)
        given |= {table.version or assumed for table in tables} or {assumed}
        for table in tables:
            version = table.version or assumed
            if table.name == "filter" and filters.setdefault(version, table) is not table:
                cure = "give iptables-save's output once, and then ip6tables-save's"
                raise refusal(table.origin, f"a second filter table for IPv{version}", cure)
            list_the_rest(firewall, table)
    if not filters:
        cure = "run iptables-save as root; if it prints none, iptables filters nothing here"
        raise refusal(firewall.origin, "no filter table", cure)
    for version in VERSIONS:
        add_filter(firewall, filters[version].chains if version in filters else {}, version)
    for version in VERSIONS:
        if version not in given:
            _close_unknown_family(firewall, version, *given)
    return firewall


def list_the_rest(firewall: Firewall, table: Table) -> None:
    """Says what becomes of the rules that do not filter the host's own traffic."""
    if table.name != "filter":
        chains, what = table.chains, f"what the {table.name} table does"
    else:
        chains = {
            name: table.chains[name] for name in ("FORWARD", "DOCKER-USER") if name in table.chains
        }
        what = "routed traffic here"
    for name, chain in chains.items():
        if chain.policy is not Action.ALLOW and table.name == "filter":
            firewall.routed_defaults.append(chain.origin)
        elif chain.policy is not Action.ALLOW:
            firewall.leaves_out(chain.origin, Effect.OPENS, what)
        for line in chain.lines:
            if _is_dockers(name, line):
                firewall.differs(line.origin, Effect.NOTE, "left to Docker, which writes it again")
            elif table.name == "filter":
                list_routing(firewall, line, table.chains)
            else:
                firewall.leaves_out(line.origin, Effect.of_losing(VERDICTS.get(line.target)), what)


def list_routing(firewall: Firewall, line: Line, chains: dict[str, Chain]) -> None:
    is_idle = line.target in chains and not chains[line.target].lines
    if line.target not in ("", "RETURN", "LOG") and not (is_idle or line.is_cure):
        firewall.differs(line.origin, Effect.of_losing(VERDICTS.get(line.target)), ROUTING)


def _is_dockers(chain: str, line: Line) -> bool:
    if chain == "DOCKER-USER":  # That one is the administrator's.
        return False
    on_a_bridge = any(_DOCKERS_INTERFACE.fullmatch(line.value(name)) for name in ("-i", "-o"))
    is_its_own = on_a_bridge and line.target in ("ACCEPT", "MASQUERADE")
    return is_its_own or chain.startswith("DOCKER") or line.target.startswith("DOCKER")


def _shown_version(tables: list[Table]) -> int | None:
    for table in tables:
        for line in (line for chain in table.chains.values() for line in chain.lines):
            addresses = line.value("-s") + line.value("-d")
            if ":" in addresses or line.value("-p") in ("ipv6-icmp", "icmpv6"):
                return 6
            if addresses:
                return 4
    return next((table.version for table in tables if table.version), None)


def _close_unknown_family(firewall: Firewall, version: int, known: int) -> None:
    effect = Effect.NOTE
    for direction in CHAINS:
        default = firewall.rules[direction, known][-1]
        firewall.put(direction, version, [default])
        effect = effect if default.action is Action.ALLOW else Effect.CLOSES
    message = (
        f"no rules for IPv{version} were given, so it gets only IPv{known}'s defaults; give "
        f"the output of {_PROGRAMS[version]} as a second file, even if it is empty"
    )
    firewall.differs(firewall.origin, effect, message)
