"""What other firewalls drop, as findings with their cures."""

from collections.abc import Iterator

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.diagnosis.finding import Finding, Level
from ripstop.kernel.other_firewalls.blockages import (
    DOCKER,
    FIREWALLD,
    UFW,
    Blockage,
    by_firewall,
    find_blockages,
    traffic_names,
)
from ripstop.kernel.other_firewalls.cures import can_cure, docker_may_block

CHECK = "other firewalls"
_FIX = "run: ripstop doctor --fix"


def check_blockages(settings: DataplaneSettings) -> Iterator[Finding]:
    """Raises OSError."""
    found = by_firewall(find_blockages(settings))
    for name, blockages in found.items():
        if group := [each for each in blockages if each.is_partial]:
            text = f"{name} passes {traffic_names(group)} only for some addresses or interfaces"
            yield Finding(CHECK, Level.WARNING, text, "check that those are all that need it")
        if group := [each for each in blockages if each.is_deliberate and not each.is_partial]:
            yield _dropped(name, group, "remove its rule that denies the port")
        if group := [each for each in blockages if not (each.is_deliberate or each.is_partial)]:
            is_known = name in (UFW, FIREWALLD, DOCKER)
            yield _dropped(name, group, _FIX if is_known else _by_hand(group, settings))
    if not any(map(can_cure, found.get(DOCKER, ()))) and docker_may_block():
        text = "Docker will drop workloads' traffic if it starts before them, as at a boot"
        yield Finding(CHECK, Level.WARNING, text, _FIX)


def _dropped(name: str, group: list[Blockage], cure: str) -> Finding:
    if any(each.is_problem for each in group):
        text = f"{name} drops {traffic_names(group)}, whatever policy allows"
        return Finding(CHECK, Level.PROBLEM, text, cure)
    text = f"{name} would drop {traffic_names(group)}, but no workload runs here yet"
    return Finding(CHECK, Level.WARNING, text, cure)


def _by_hand(group: list[Blockage], settings: DataplaneSettings) -> str:
    commands = (text for each in group for text in _commands(each, settings.interface_prefixes))
    return f"run: {'; '.join(dict.fromkeys(commands))}, and keep it so where those rules are saved"


def _commands(blockage: Blockage, prefixes: tuple[str, ...]) -> Iterator[str]:
    traffic, table, chain = blockage.traffic, blockage.table, blockage.chain.name
    # Each is a side, an interface's prefix and a protocol; any may be empty.
    if traffic.kind == "workloads":
        rules = [(side, prefix, "") for prefix in prefixes for side in "io"]
    elif traffic.kind == "dns":
        rules = [("i", prefix, protocol) for prefix in prefixes for protocol in ("udp", "tcp")]
    else:
        rules = [("", "", traffic.protocol)]
    for side, prefix, protocol in rules:
        if table.program:
            interface = f" -{side} {prefix}+" * bool(side)
            port = f" -p {protocol} --dport {traffic.port}" * bool(protocol)
            yield f"{table.program} -I {chain}{interface}{port} -j ACCEPT"
        else:
            interface = f""" {side}ifname '"{prefix}*"'""" * bool(side)
            port = f" {protocol} dport {traffic.port}" * bool(protocol)
            yield f"nft insert rule {table.family} {table.name} {chain}{interface}{port} accept"
