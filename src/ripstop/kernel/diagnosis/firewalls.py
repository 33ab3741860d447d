"""Other firewalls on the host: what they drop, and what of ours they use."""

import re
import shutil
from collections.abc import Iterator

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.diagnosis.blockages import CHECK, check_blockages
from ripstop.kernel.diagnosis.finding import Finding, Level
from ripstop.kernel.firewall.nftables.pause import PAUSE_TABLE
from ripstop.kernel.firewall.nftables.shield import SHIELD_TABLE
from ripstop.kernel.other_firewalls.listing import legacy_programs, run
from ripstop.rules.render.nft_syntax import TABLE

_TABLE = re.compile(r"^table (\w+) (\S+) \{.*?^\}", re.MULTILINE | re.DOTALL)
_CHAIN = re.compile(r"^\tchain (\S+) \{\n(.*?)^\t\}", re.MULTILINE | re.DOTALL)
_SETS_MARK = re.compile(r"meta mark set [^\n]*?(0x[0-9a-f]+)(?! [|^&])\b")


def check_other_firewalls(settings: DataplaneSettings) -> list[Finding]:
    found: list[Finding] = []
    try:
        found += check_blockages(settings)
        found += _check_legacy_iptables()
        found += _check_nftables(settings)
    except OSError as error:
        cure = "" if shutil.which("nft") else "install nftables, for its nft command"
        found.append(Finding(CHECK, Level.WARNING, f"cannot list the host's rules: {error}", cure))
    return found or [Finding(CHECK, Level.OK, "none stands in the way")]


def _check_nftables(settings: DataplaneSettings) -> Iterator[Finding]:
    for table in _TABLE.finditer(run("nft", "--terse", "list", "ruleset")):
        text, family, name = table[0], table[1], table[2]
        if name in (TABLE, SHIELD_TABLE, PAUSE_TABLE) or family not in ("ip", "ip6", "inet"):
            continue
        chains = [found for found in _CHAIN.findall(text) if not found[0].startswith("RS-")]
        if name == "calico" or any(chain.startswith("cali-") for chain, _ in chains):
            yield _calico(f"table {family} {name}")
            continue
        marks = (int(mark, 16) for _, body in chains for mark in _SETS_MARK.findall(body))
        if shared := next((mark for mark in marks if mark & settings.mark_mask), 0):
            yield Finding(
                CHECK,
                Level.WARNING,
                f"table {family} {name} sets the packet mark {shared:#x}, "
                f"inside our mask {settings.mark_mask:#x}",
                "give the agent a --mark-mask without those bits",
            )


def _check_legacy_iptables() -> Iterator[Finding]:
    for _, program in legacy_programs():
        if "\n-N cali-" in run(program, "--wait", "--list-rules"):
            yield _calico(program)


def _calico(where: str) -> Finding:
    text = f"{where} holds the rules of Calico's own dataplane, which polices the same interfaces"
    return Finding(CHECK, Level.PROBLEM, text, "stop Felix and remove its rules")
