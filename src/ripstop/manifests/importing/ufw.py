"""Reads ufw's files, which hold iptables rules, and joins their chains as ufw does at its start."""

import os
import re
from pathlib import Path

from ripstop.manifests.importing.firewall import (
    Action,
    Effect,
    Firewall,
    Rule,
    read_settings,
    read_text,
    refusal,
)
from ripstop.manifests.importing.iptables import list_routing, list_the_rest
from ripstop.manifests.importing.iptables_chains import CHAINS, add_filter
from ripstop.manifests.importing.iptables_files import (
    VERDICTS,
    Chain,
    Line,
    Option,
    Table,
    read_tables,
)
from ripstop.manifests.importing.match import ANYTHING
from ripstop.manifests.problems import quoted
from ripstop.policy.base import Origin

_STOCK_ICMP = ("destination-unreachable", "packet-too-big", "time-exceeded", "parameter-problem")
_RARE_ICMPV6 = ("echo-reply", "141", "142", *map(str, range(144, 154)))
_Defaults = dict[str, tuple[str, Origin]]


def read(root: Path) -> Firewall:
    """Raises `ManifestError`."""
    folder = root / "etc/ufw"
    firewall = Firewall(Origin(str(folder)))
    if not folder.is_dir():
        cure = "run this on the host that has ufw, or give --root a folder with a copy of its etc/"
        raise refusal(firewall.origin, "no such folder", cure)
    settings = read_settings(root / "etc/default/ufw") | read_settings(folder / "ufw.conf")
    defaults = {name: _default(settings, name, root) for name in ("INPUT", "OUTPUT", "FORWARD")}
    enabled, origin = settings.get("ENABLED", ("no", firewall.origin))
    if enabled.lower() != "yes":
        firewall.differs(origin, Effect.NOTE, "ufw is off, so these rules are not in force now")
    if defaults["FORWARD"][0] != "ACCEPT":
        firewall.routed_defaults.append(defaults["FORWARD"][1])
    for script in (folder / "before.init", folder / "after.init"):
        if os.access(script, os.X_OK):
            firewall.differs(Origin(str(script)), Effect.EITHER, "a script cannot be imported")
    add_filter(firewall, _chains(firewall, folder, "", defaults), 4)
    ipv6, origin = settings.get("IPV6", ("no", firewall.origin))
    if ipv6.lower() == "yes":
        add_filter(firewall, _chains(firewall, folder, "6", defaults), 6)
    else:  # Then ufw drops all of it.
        for direction in CHAINS:
            firewall.put(direction, 6, [Rule(Action.DENY, ANYTHING, origin)])
    return firewall


def _default(settings: _Defaults, chain: str, root: Path) -> tuple[str, Origin]:
    name = f"DEFAULT_{chain}_POLICY"
    value, origin = settings.get(name, ("", Origin(str(root / "etc/default/ufw"))))
    if value not in VERDICTS:
        raise refusal(origin, f"{name} is {quoted(value)}", "set it to ACCEPT, DROP or REJECT")
    return value, origin


def _chains(firewall: Firewall, folder: Path, six: str, defaults: _Defaults) -> dict[str, Chain]:
    ufw = f"ufw{six}"
    chains: dict[str, Chain] = {}

    def jump(chain: str, target: str, origin: Origin) -> None:
        line = Line(origin, [Option("-j", [target], False)])
        chains.setdefault(chain, Chain(origin)).lines.append(line)

    for name in CHAINS.values():
        verdict, origin = defaults[name]
        chains[name] = Chain(origin, VERDICTS[verdict])
        jump(f"{ufw}-skip-to-policy-{name.lower()}", verdict, origin)
        for stage in ("before", "user", "after"):
            chains[f"{ufw}-{stage}-{name.lower()}"] = Chain(origin)
            jump(name, f"{ufw}-{stage}-{name.lower()}", origin)
        if verdict == "REJECT":
            jump(name, verdict, origin)
    for name in ("logging-deny", "logging-allow"):
        chains[f"{ufw}-{name}"] = Chain(firewall.origin)
    for stage in ("before", "after", "user"):
        for table in _tables(folder / f"{stage}{six}.rules"):
            if table.name != "filter":
                list_the_rest(firewall, table)
                continue
            for name, chain in table.chains.items():
                own = (line for line in chain.lines if not line.is_cure)
                lines = [line for line in own if stage == "user" or _matters(firewall, line)]
                chains.setdefault(name, Chain(chain.origin)).lines += lines
    for name in CHAINS.values():
        # These only keep noise out of the log, unless a rule follows them.
        lines = chains[f"{ufw}-after-{name.lower()}"].lines
        while lines and "-skip-to-policy-" in lines[-1].target:
            lines.pop()
    _list_routing(firewall, chains, ufw)
    return chains


def _list_routing(firewall: Firewall, chains: dict[str, Chain], ufw: str) -> None:
    stages = (f"{ufw}-{stage}-forward" for stage in ("before", "user", "after"))
    for name in ("FORWARD", "DOCKER-USER", *stages):
        for line in chains[name].lines if name in chains else ():
            is_stock = line.has("--icmp-type") or "ESTABLISHED" in line.value("--ctstate")
            if not (is_stock and line.target == "ACCEPT"):
                list_routing(firewall, line, chains)


def _tables(path: Path) -> list[Table]:
    text = read_text(path)
    tables = read_tables(text, str(path))
    if not tables:
        raise refusal(Origin(str(path)), "is empty, so ufw cannot start", "restore it")
    # A user's rule is headed by a remark, which ends with the user's comment in hexadecimal.
    comments, comment = {}, ""
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.startswith("###"):
            found = re.search(r" comment=((?:[0-9a-f]{2})+)$", line)
            comment = bytes.fromhex(found[1]).decode(errors="replace") if found else ""
        comments[number] = comment
    for rule in (each for t in tables for chain in t.chains.values() for each in chain.lines):
        application = re.sub(r"'|[ds]app_", "", rule.comment).replace("%20", " ")
        rule.comment = comments[rule.origin.line] or application
    return tables


def _matters(firewall: Firewall, line: Line) -> bool:
    """False for the lines that ufw ships to do what Ripstop, or the kernel, does by itself."""
    # What is not for this host never comes in, and Linux refuses routing headers of type 0.
    if line.target == "ufw-not-local" or (line.value("--rt-type"), line.target) == ("0", "DROP"):
        return False
    if line.target != "ACCEPT":
        return True
    kind = line.value("--icmp-type")
    if kind in _RARE_ICMPV6 and line.value("-p") != "icmp":
        message = "left out: ICMPv6 for Mobile IPv6, SEND, multicast routers and multicast ping"
        firewall.differs(line.origin, Effect.NOTE, message)
        return False
    is_discovery = kind == "143" or (
        kind.startswith(("router-", "neighbor-")) and line.has("--hl-eq")
    )
    is_dhcp = (line.value("--sport"), line.value("--dport")) in (("67", "68"), ("547", "546"))
    # An error about a connection passes as a part of it.
    return not (kind in _STOCK_ICMP or is_discovery or is_dhcp)
