"""Whether the host forwards packets, and whether that is our doing.

The answer has to last exactly as long as the setting: past a restart, an upgrade, a flushed
ruleset and a lost data folder, but not past a reboot. So it is kept beside it, in bits of the
sysctl `tag`, which the kernel offers on each interface for any use.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ripstop.host.addresses import FAMILIES, Family
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP

SYSCTLS: dict[Family, str] = {4: "ipv4/ip_forward", 6: "ipv6/conf/all/forwarding"}

# On loopback: we have looked, and we turned a family on. On another link: it forwarded before.
_SEEN, _FORWARDED = 1 << 24, 1 << 27
_OURS = {4: 1 << 25, 6: 1 << 26}
_ALL_BITS = 0xF << 24

_SYSCTL_FOLDERS = ("usr/lib", "usr/local/lib", "run", "etc")
"""Of files with one name, the last counts."""
_SETTING_NAMES = {4: r"ipv4.(?:ip_forward|conf.all.forwarding)", 6: r"ipv6.conf.all.forwarding"}


class Forwarding:
    def __init__(self, network: Network, root: Path | None = None) -> None:
        """`root` has the files of settings. The machine's own apply only to its first namespace."""
        self._network = network
        self._sysctls = network.sysctls
        self._root = root or (Path("/") if is_first_namespace() else None)

    def is_on(self, family: Family) -> bool:
        return self._sysctls.exists(SYSCTLS[family]) and self._sysctls.read(SYSCTLS[family]) != "0"

    def ours(self) -> set[Family]:
        """The families in which the host would not forward but for us."""
        if not self._tag("lo") & _SEEN:
            self._add_tag("lo", _SEEN | sum(_OURS[family] for family in self._left_on()))
        tagged = (family for family in FAMILIES if self._tag("lo") & _OURS[family])
        return {f for f in tagged if not (self._root and _is_configured(self._root, f))}

    def forwarded_before(self, interface: str) -> bool:
        """IPv4 can be on for single interfaces."""
        return bool(self._tag(interface) & _FORWARDED)

    def take(self, family: Family, interfaces: Iterable[str]) -> None:
        """Call it before the family is turned on, with the host's own interfaces."""
        for name in interfaces:
            with suppress(FileNotFoundError):
                forwards = self._sysctls.read(f"ipv{family}/conf/{name}/forwarding") != "0"
                if family == 4 and forwards:
                    self._add_tag(name, _FORWARDED)
                # A router drops the default route that it was advertised, unless this is 2.
                accept_ra = f"ipv6/conf/{name}/accept_ra"
                if family == 6 and not forwards and self._sysctls.read(accept_ra) == "1":
                    self._sysctls.write(accept_ra, "2")
        self._add_tag("lo", _OURS[family])

    def forget(self) -> None:
        for link in self._network.links.all():
            with suppress(FileNotFoundError):
                if self.forwarded_before(link.name):
                    self._sysctls.write(f"ipv4/conf/{link.name}/forwarding", "1")
                self._sysctls.ensure(_tag_path(link.name), str(self._tag(link.name) & ~_ALL_BITS))

    def _left_on(self) -> list[Family]:
        """By a release that kept no record. Its routes tell that it had workloads."""
        routes = [each for each in self._network.routes.all() if each.protocol == RIPSTOP]
        used = {6 if ":" in route.destination else 4 for route in routes}
        return [f for f in FAMILIES if f in used and self.is_on(f)]

    def _tag(self, interface: str) -> int:
        try:
            return int(self._sysctls.read(_tag_path(interface)))
        except FileNotFoundError:
            return 0

    def _add_tag(self, interface: str, bits: int) -> None:
        self._sysctls.write(_tag_path(interface), str(self._tag(interface) | bits))


def is_router(root: Path) -> bool:
    """Whether the host with these files forwards, or will, other than for our workloads alone."""
    is_here = root == Path("/")
    if is_here and not is_first_namespace():
        return False
    live = Path("/proc/sys/net")
    tag = int(_read(live / _tag_path("lo")) or 0) if is_here else 0
    return any(
        _is_configured(root, family)
        or (is_here and int(_read(live / SYSCTLS[family]) or 0) and not tag & _OURS[family])
        for family in FAMILIES
    )


def _is_configured(root: Path, family: Family) -> bool:
    """Whether the next boot will turn it on. Writing 1 over our 1 would leave no trace."""
    setting = re.compile(rf"^\s*-?net.{_SETTING_NAMES[family]}\s*=\s*(\d+)".encode(), re.M)
    values = [value for path in _settings_files(root) for value in setting.findall(_read(path))]
    return bool(values and int(values[-1]))


def is_first_namespace() -> bool:
    try:
        return Path("/proc/1/ns/net").samefile("/proc/thread-self/ns/net")
    except OSError:
        return False


def _settings_files(root: Path) -> list[Path]:
    """In the order in which they are applied."""
    found = {p.name: p for each in _SYSCTL_FOLDERS for p in root.glob(f"{each}/sysctl.d/*.conf")}
    files = [*(found[name] for name in sorted(found)), root / "etc/sysctl.conf"]
    if re.search(rb"^ENABLED=yes", _read(root / "etc/ufw/ufw.conf"), re.M):
        files.append(root / "etc/ufw/sysctl.conf")
    return files


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _tag_path(interface: str) -> str:
    return f"ipv4/conf/{interface}/tag"
