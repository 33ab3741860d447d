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

_SETTINGS_FILES = (
    "etc/sysctl.conf",
    "etc/ufw/sysctl.conf",
    *(f"{folder}/sysctl.d/*.conf" for folder in ("etc", "run", "usr/local/lib", "usr/lib")),
)
_SETTING_NAMES = {4: r"ipv4.(ip_forward|conf.all.forwarding)", 6: r"ipv6.conf.all.forwarding"}


class Forwarding:
    def __init__(self, network: Network, root: Path = Path("/")) -> None:
        self._network = network
        self._sysctls = network.sysctls
        self._root = root

    def is_on(self, family: Family) -> bool:
        return self._sysctls.exists(SYSCTLS[family]) and self._sysctls.read(SYSCTLS[family]) != "0"

    def ours(self) -> set[Family]:
        """The families in which the host would not forward but for us."""
        if not self._tag("lo") & _SEEN:
            self._add_tag("lo", _SEEN | sum(_OURS[family] for family in self._left_on()))
        return {family for family in FAMILIES if self._tag("lo") & _OURS[family]}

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
        return [f for f in FAMILIES if f in used and self.is_on(f) and not self._is_configured(f)]

    def _is_configured(self, family: Family) -> bool:
        turns_on = re.compile(rf"^\s*-?net.{_SETTING_NAMES[family]}\s*=\s*1\s*$".encode(), re.M)
        for path in (path for pattern in _SETTINGS_FILES for path in self._root.glob(pattern)):
            with suppress(OSError):
                if turns_on.search(path.read_bytes()):
                    return True
        return False

    def _tag(self, interface: str) -> int:
        try:
            return int(self._sysctls.read(_tag_path(interface)))
        except FileNotFoundError:
            return 0

    def _add_tag(self, interface: str, bits: int) -> None:
        self._sysctls.write(_tag_path(interface), str(self._tag(interface) | bits))


def _tag_path(interface: str) -> str:
    return f"ipv4/conf/{interface}/tag"
