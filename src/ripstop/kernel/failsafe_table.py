"""A table that `nft` alone can load, for a boot at which Ripstop itself cannot run.

That happens when the system's Python is upgraded. Outgoing traffic stays open, because installing
Ripstop again needs it.
"""

import shutil
import subprocess
from collections.abc import Iterable

from ripstop.host.failsafes import Failsafe

TABLE = "inet ripstop-failsafes"


def script(failsafes: Iterable[Failsafe]) -> str:
    allowed = "".join(f"        {_match(failsafe)} accept\n" for failsafe in failsafes)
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
{allowed}    }}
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


def _match(failsafe: Failsafe) -> str:
    source = f"{'ip6' if ':' in failsafe.net else 'ip'} saddr {failsafe.net} " * bool(failsafe.net)
    return f"{source}{failsafe.protocol} dport {failsafe.port}"
