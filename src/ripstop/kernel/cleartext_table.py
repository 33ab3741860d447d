"""Rules that `nft` alone can load, which keep clear text from the cluster when ours are not there.

They join `failsafe_table`'s table, and so go with it.
"""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ripstop.host.addresses import FAMILIES, Cidr, Family, disjoint
from ripstop.host.encryption import Encryption
from ripstop.kernel.failsafe_table import TABLE


def script(encryption: Encryption) -> str:
    lines = ["# ripstop-cleartext 1", f"table {TABLE} {{"]
    for hook, far, near in (("input", "s", "d"), ("postrouting", "d", "s")):
        rules = (rule for family in FAMILIES for rule in _rules(encryption, family, far, near))
        lines += [
            f"    chain cleartext-{hook} {{",
            f"        type filter hook {hook} priority -10;",
            f"        {'iif' if hook == 'input' else 'oif'} lo accept",
            "        icmpv6 type 130-137 accept",
            *(f"        {rule}" for rule in rules),
            "    }",
        ]
    return "\n".join([*lines, "}", ""])


def load(path: Path) -> bool:
    """Whether there is such a script, and it is now in force."""
    nft = shutil.which("nft")
    if not (nft and path.exists()):
        return False
    return not subprocess.run([nft, "-f", path], capture_output=True).returncode


def _rules(encryption: Encryption, family: Family, far: str, near: str) -> Iterator[str]:
    peer = f"{'ip' if family == 4 else 'ip6'} {far}addr"
    nets = disjoint(net for net in encryption.hosts | encryption.pools if net.family == family)
    if not nets:
        return
    yield from (f"tcp {near}port {port} accept" for port in sorted(encryption.served))
    is_reply = " ct state established" * (far == "s")
    for port, address in sorted(encryption.called):
        if not address or Cidr.parse(address).family == family:
            yield f"{peer} {address} " * bool(address) + f"tcp {far}port {port}{is_reply} accept"
    yield f"{peer} {{ {', '.join(map(str, nets))} }} drop"
