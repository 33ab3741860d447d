"""Reads firewalld's permanent configuration, in which each packet belongs to one zone."""

import os
from pathlib import Path

from ripstop.manifests.importing import words
from ripstop.manifests.importing.firewall import (
    MAX_RULES,
    VERSIONS,
    Action,
    Effect,
    Firewall,
    Rule,
    read_settings,
    refusal,
    too_many,
)
from ripstop.manifests.importing.firewalld_files import Configuration, Element, parse
from ripstop.manifests.importing.firewalld_zones import Zones
from ripstop.manifests.importing.match import ANYTHING, LOOPBACK, Match
from ripstop.policy.base import Origin
from ripstop.policy.policies import Direction

_CONNECTIONS = {
    "etc/NetworkManager/system-connections/*": "zone",
    "etc/sysconfig/network-scripts/ifcfg-*": "ZONE",
}


def read(root: Path, zone: str = "") -> Firewall:
    """Every zone in use, or only the one of this name or file. Raises `ManifestError`."""
    own, shipped = root / "etc/firewalld", root / "usr/lib/firewalld"
    if zone == "-" or "/" in zone or zone.lower().endswith(".xml"):
        firewall = Firewall(Origin(zone))
        files = Configuration(shipped, own, Path(zone).absolute().parent.parent)
        _add_one_zone(firewall, files, parse(Path(zone), "zone"), is_default=False)
        return firewall
    firewall = Firewall(Origin(str(own)))
    if not os.access(own, os.R_OK | os.X_OK):
        cure = "run this as root on the host that has firewalld, or give a zone's XML file"
        raise refusal(firewall.origin, "cannot be read", cure)
    files = Configuration(shipped, own)
    settings = read_settings(own / "firewalld.conf")
    default, origin = settings.get("DefaultZone", ("public", firewall.origin))
    zones = {name: files.get("zone", name, origin) for name in sorted(files.paths["zone"])}
    in_use = [each for each in zones.values() if each.each("source", "interface")]
    in_use = [each for each in in_use if not each.is_cure]
    default_zone = files.get("zone", default, origin)
    drifting, origin = settings.get("AllowZoneDrifting", ("no", origin))
    if drifting.lower() in ("yes", "true"):
        firewall.differs(origin, Effect.CLOSES, "a packet is judged by its first zone alone")
    if zone:
        chosen = files.get("zone", zone, firewall.origin)
        for other in (each for each in [*in_use, default_zone] if each is not chosen):
            firewall.differs(other.origin, Effect.EITHER, "this zone is in use too, and left out")
        _add_one_zone(firewall, files, chosen, is_default=chosen is default_zone)
    else:
        _add_zones(firewall, files, sorted(in_use, key=_priority), default_zone)
    _list_the_rest(firewall, files, root, default)
    return firewall


def _priority(zone: Element) -> int:
    try:
        return words.number(zone.get("ingress-priority", "0"), "a priority", -32768, 32767)
    except words.BadValueError as error:
        raise refusal(zone.origin, *error.args) from None


def _add_one_zone(
    firewall: Firewall, files: Configuration, zone: Element, *, is_default: bool
) -> None:
    if is_default or not zone.each("source", "interface"):
        _add_zones(firewall, files, [], zone)
        return
    message = "what comes from outside this zone's sources and interfaces is rejected"
    firewall.differs(zone.origin, Effect.CLOSES, message)
    _add_zones(firewall, files, [zone], None)


def _add_zones(
    firewall: Firewall, files: Configuration, bound: list[Element], default: Element | None
) -> None:
    for version in VERSIONS:
        zones = Zones(firewall, files, version)
        scopes: list[tuple[Element, Match]] = []
        for priority in dict.fromkeys(map(_priority, bound)):
            peers = [zone for zone in bound if _priority(zone) == priority]
            sources = [(zone, each) for zone in peers for each in zones.bound_to(zone, "source")]
            links = [(zone, each) for zone in peers for each in zones.bound_to(zone, "interface")]
            # No interface is in two zones, so the default zone's own can wait for the end.
            scopes += sources + sorted(links, key=lambda each: each[0] is default)
        while scopes and scopes[-1][0] is default:
            scopes.pop()
        rules: list[Rule] = []
        for zone, scope in [*scopes, *([(default, ANYTHING)] if default else [])]:
            if scope.interfaces != (LOOPBACK,):
                own = zones.rules(zone)
                rules += (rule._replace(match=m) for rule in own if (m := scope & rule.match))
            if len(rules) > MAX_RULES:
                raise too_many(zone.origin)
        rules.append(Rule(Action.REJECT, ANYTHING, firewall.origin))
        firewall.put(Direction.INGRESS, version, rules)
        firewall.put(Direction.EGRESS, version, [])
    firewall.routed_defaults.append(firewall.origin)
    message = "only permanent rules are read; `firewall-cmd --runtime-to-permanent` saves the rest"
    firewall.differs(firewall.origin, Effect.NOTE, message)


def _list_the_rest(firewall: Firewall, files: Configuration, root: Path, default: str) -> None:
    for name, path in files.paths["policy"].items():
        policy = files.get("policy", name, firewall.origin)
        # That one allows neighbour discovery, as Ripstop always does.
        is_stock = name == "allow-host-ipv6" and path.is_relative_to(root / "usr")
        if not (is_stock or policy.is_cure or policy.each("disable")):
            firewall.differs(policy.origin, Effect.EITHER, "a policy between zones is left out")
    if (path := root / "etc/firewalld/direct.xml").exists():
        for element in parse(path, "direct").each("rule", "passthrough"):
            firewall.differs(element.origin, Effect.EITHER, "a direct rule is left out")
    for path in root.glob("etc/firewalld/zones/*/*.xml"):
        message = "this part of a zone is left out; move its lines into the zone's own file"
        firewall.differs(Origin(str(path)), Effect.EITHER, message)
    for pattern, setting in _CONNECTIONS.items():
        for path in sorted(root.glob(pattern)):
            zone, origin = read_settings(path).get(setting, ("", firewall.origin))
            if zone not in ("", default):
                message = "this connection's zone is not followed; add its <interface> to the zone"
                firewall.differs(origin, Effect.EITHER, message)
