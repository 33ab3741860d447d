"""A zone and policies in firewalld's permanent configuration.

Policies are needed because a zone's target says only what its own interfaces may send. Ours come
after the user's, so that those still deny.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from xml.sax.saxutils import quoteattr

from ripstop.kernel.other_firewalls.listing import run
from ripstop.kernel.other_firewalls.traffic import Traffic
from ripstop.plumbing.cure_marks import DESCRIPTION
from ripstop.plumbing.files import replace_file
from ripstop.rules.dns import LISTENER, LISTENER_PORT

ZONE = "ripstop"

_FOLDER = Path("/etc/firewalld")
_ZONE_FILE = _FOLDER / f"zones/{ZONE}.xml"
_LAST = 32000

Files = Mapping[Path, bytes | None]
"""None for a file that is not to exist."""


def allow(needed: Collection[Traffic], prefixes: tuple[str, ...]) -> Iterator[str]:
    zones = _settled_zones()
    files: dict[Path, bytes] = {}
    if any(each.kind in ("workloads", "dns") for each in needed):
        files[_ZONE_FILE] = _zone(zones, prefixes)
        files |= _policy("from", ZONE, "ANY", "ACCEPT") | _policy("to", "ANY", ZONE, "ACCEPT")
    for each in needed:
        if each.kind in ("in", "out"):
            ends = ("ANY", "HOST") if each.kind == "in" else ("HOST", "ANY")
            port = _port(each.port, each.protocol)
            files |= _policy(f"{each.kind}-{each.port}", *ends, "CONTINUE", port)
    _replace(files, ("firewall-cmd", "--check-config"))
    run("firewall-cmd", "--reload")
    yield from (f"wrote {path}" for path in files)


def withdraw(kept_ports: Collection[int]) -> Iterator[str]:
    kept = {f"{ZONE}-in-{port}" for port in kept_ports}
    found = [*_FOLDER.glob(f"policies/{ZONE}-*.xml"), *_FOLDER.glob(f"zones/{ZONE}.xml")]
    ours = [p for p in found if p.stem not in kept and DESCRIPTION.encode() in p.read_bytes()]
    if not ours:
        return
    try:
        run("firewall-cmd", "--state")
    except FileNotFoundError:
        _replace(dict.fromkeys(ours), None)
    except OSError:
        _replace(dict.fromkeys(ours), ("firewall-offline-cmd", "--check-config"))
    else:
        _settled_zones()
        _replace(dict.fromkeys(ours), ("firewall-cmd", "--check-config"))
        run("firewall-cmd", "--reload")
    yield from (f"the file {path}" for path in ours)


def _replace(files: Files, check: tuple[str, ...] | None) -> None:
    """All or none: with a configuration that it refuses, firewalld closes the host."""
    before = {path: path.read_bytes() if path.exists() else None for path in files}
    try:
        _write(files)
        if check:
            run(*check)
    except OSError:
        _write(before)
        raise


def _write(files: Files) -> None:
    for path, content in files.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(exist_ok=True)
            replace_file(path, content, 0o644)


def _settled_zones() -> dict[str, set[str]]:
    """Only a reload adds a zone, and it would undo what is not permanent, such as SSH's port."""
    zones = _settled("--list-all-zones")
    _settled("--list-all-policies")
    return zones


def _settled(option: str) -> dict[str, set[str]]:
    now = read_listing(run("firewall-cmd", option))
    saved = read_listing(run("firewall-cmd", "--permanent", option))
    for name in sorted(now.keys() | saved.keys()):
        # Interfaces keep their zones through a reload.
        differences = now.get(name, {"a new one"}) ^ saved.get(name, {"a deleted one"})
        if other := sorted(each for each in differences if not each.startswith("interfaces ")):
            raise OSError(
                f"it needs a reload, which would also change {name} ({other[0]}); first run "
                "`firewall-cmd --runtime-to-permanent` or `firewall-cmd --reload`"
            )
    return now


def read_listing(text: str) -> dict[str, set[str]]:
    """The settings of each zone or policy, as `services ssh`; a rich rule is one setting."""
    found: dict[str, set[str]] = {}
    settings: set[str] = set()
    for line in filter(str.strip, text.splitlines()):
        if not line[0].isspace():
            settings = found[line.split()[0]] = set()
        elif named := re.fullmatch(r"  ([a-z -]+):(.*)", line):
            settings.update(f"{named[1]} {value}" for value in named[2].split())
        else:
            settings.add(line.strip())
    return found


def _zone(zones: dict[str, set[str]], prefixes: tuple[str, ...]) -> bytes:
    """Workloads leave the default zone, so this one gets the host's ports that were open there."""
    for name, settings in zones.items():
        for prefix in prefixes:
            if name != ZONE and f"interfaces {prefix}+" in settings:
                raise OSError(
                    f"{prefix}+ is in its zone {name}; first run `firewall-cmd --zone={name} "
                    f"--remove-interface={prefix}+`, and again with --permanent"
                )
    source = ZONE if ZONE in zones else run("firewall-cmd", "--get-default-zone").strip()
    lines = [f"<interface name={quoteattr(prefix + '+')}/>" for prefix in prefixes]
    for key, _, value in sorted(each.partition(" ") for each in zones[source]):
        if key == "services":
            lines.append(f"<service name={quoteattr(value)}/>")
        elif key == "ports":
            lines.append(_port(*value.split("/")))
    lines += (
        f'<rule family="ipv{family}"><destination address="{address}"/>'
        f"{_port(LISTENER_PORT, protocol)}<accept/></rule>"
        for family, address in LISTENER.items()
        for protocol in ("udp", "tcp")
    )
    return _document("zone", "", lines)


def _policy(name: str, ingress: str, egress: str, target: str, *lines: str) -> dict[Path, bytes]:
    zones = [f'<ingress-zone name="{ingress}"/>', f'<egress-zone name="{egress}"/>']
    content = _document("policy", f' target="{target}" priority="{_LAST}"', [*zones, *lines])
    return {_FOLDER / f"policies/{ZONE}-{name}.xml": content}


def _port(port: int | str, protocol: str) -> str:
    return f'<port port="{port}" protocol="{protocol}"/>'


def _document(tag: str, attributes: str, lines: list[str]) -> bytes:
    body = "".join(f"  {line}\n" for line in (f"<description>{DESCRIPTION}</description>", *lines))
    return f'<?xml version="1.0" encoding="utf-8"?>\n<{tag}{attributes}>\n{body}</{tag}>\n'.encode()
