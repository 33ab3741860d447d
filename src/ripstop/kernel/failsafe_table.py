"""A table that `nft` alone can load, for a boot at which Ripstop itself cannot run.

That happens when the system's Python is upgraded. Outgoing traffic stays open, because installing
Ripstop again needs it.
"""

import shutil
import subprocess
from collections.abc import Iterator

from ripstop.host.addresses import FAMILIES
from ripstop.host.failsafes import Failsafe, on_ports
from ripstop.host.host_endpoints import ANY_INTERFACE
from ripstop.host.ssh_sources import Failsafes, SshSources

TABLE = "inet ripstop-failsafes"


def script(failsafes: Failsafes) -> str:
    rules = [
        *(f"{_match(each)} accept" for each in failsafes.inbound),
        *(rule for each in failsafes.ssh_sources() for rule in _restriction(each)),
        *(f"{_match(each)} accept" for each in on_ports("tcp", *failsafes.ssh_ports)),
    ]
    lines = "".join(f"        {rule}\n" for rule in rules)
    return f"""\
# ripstop-failsafes 1
table {TABLE}
delete table {TABLE}
table {TABLE} {{
    chain input {{
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established,related accept
        icmpv6 type 130-136 accept
{lines}    }}
    chain forward {{
        type filter hook forward priority 0;
        ct state new ct status dnat drop
    }}
}}
"""


def remove() -> bool:
    """Whether it was there."""
    nft = shutil.which("nft")
    command = [nft or "", "delete", "table", *TABLE.split()]
    return nft is not None and not subprocess.run(command, capture_output=True).returncode


def _restriction(ssh: SshSources) -> Iterator[str]:
    match = f"tcp dport {ssh.port}"
    if "/" in ssh.where:
        match = f"{_ip(ssh.where)} daddr {ssh.where} {match}"
    elif ssh.where != ANY_INTERFACE:
        match = f'iifname "{ssh.where}" {match}'
    for family in FAMILIES:
        nets = ", ".join(str(net) for net in ssh.nets if net.family == family)
        if nets and ("/" not in ssh.where or _ip(nets) == _ip(ssh.where)):
            yield f"{match} {_ip(nets)} saddr {{ {nets} }} accept"
    yield f"{match} drop"


def _match(failsafe: Failsafe) -> str:
    source = f"{_ip(failsafe.net)} saddr {failsafe.net} " * bool(failsafe.net)
    return f"{source}{failsafe.protocol} dport {failsafe.port}"


def _ip(net: str) -> str:
    return "ip6" if ":" in net else "ip"
