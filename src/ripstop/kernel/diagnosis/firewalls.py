"""Other firewalls on the host. A packet must pass them all: our accept cannot undo their drop."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.diagnosis.finding import Finding, Level
from ripstop.kernel.firewall.nftables.shield import SHIELD_TABLE
from ripstop.rules.render.nft_syntax import TABLE

_CHECK = "other firewalls"
_TABLE = re.compile(r"^table (\w+) (\S+) \{.*?^\}", re.MULTILINE | re.DOTALL)
_CHAIN = re.compile(r"^\tchain (\S+) \{\n(.*?)^\t\}", re.MULTILINE | re.DOTALL)
_HOOK = re.compile(r"type \w+ hook (\w+) ")
_DROPS_THE_REST = re.compile(
    r"policy drop;|^\s*(counter packets \d+ bytes \d+ )?(drop|reject)\b", re.MULTILINE
)
_LEGACY_DROPS_THE_REST = re.compile(r"^(-P FORWARD DROP|-A FORWARD -j (DROP|REJECT))", re.MULTILINE)
_SETS_MARK = re.compile(r"meta mark set [^\n]*?(0x[0-9a-f]+)(?! [|^&])\b")
_IPTABLES_COMMANDS = {"ip": "iptables", "ip6": "ip6tables"}


def check_other_firewalls(settings: DataplaneSettings) -> list[Finding]:
    try:
        found = [*_check_nftables(settings), *_check_legacy_iptables(settings)]
    except (OSError, subprocess.SubprocessError) as error:
        text = f"cannot list the host's rules: {error}"
        return [Finding(_CHECK, Level.WARNING, text, "install nftables, for its nft command")]
    return found or [Finding(_CHECK, Level.OK, "none stands in the workloads' way")]


def _output(*command: str) -> str:
    return subprocess.run(
        command, capture_output=True, check=True, timeout=60, text=True, errors="replace"
    ).stdout


def _check_nftables(settings: DataplaneSettings) -> Iterator[Finding]:
    for table in _TABLE.finditer(_output("nft", "--terse", "list", "ruleset")):
        text, family, name = table[0], table[1], table[2]
        if name in (TABLE, SHIELD_TABLE) or family not in ("ip", "ip6", "inet"):
            continue
        chains = [found for found in _CHAIN.findall(text) if not found[0].startswith("RS-")]
        if name == "calico" or any(chain.startswith("cali-") for chain, _ in chains):
            yield _calico(f"table {family} {name}")
            continue
        for chain, body in chains:
            hook = _HOOK.search(body)
            # The iptables backend settles workloads' packets at the head of the chain.
            if "jump RS-" in body:
                continue
            if hook and hook[1] == "forward" and _DROPS_THE_REST.search(body):
                yield from _check_forward_chain(family, name, chain, text, settings)
        marks = (int(mark, 16) for _, body in chains for mark in _SETS_MARK.findall(body))
        if shared := next((mark for mark in marks if mark & settings.mark_mask), 0):
            yield Finding(
                _CHECK,
                Level.WARNING,
                f"table {family} {name} sets the packet mark {shared:#x}, "
                f"inside our mask {settings.mark_mask:#x}",
                "give the agent a --mark-mask without those bits",
            )


def _check_forward_chain(
    family: str, table: str, chain: str, table_text: str, settings: DataplaneSettings
) -> Iterator[Finding]:
    cures = []
    for prefix in settings.interface_prefixes:
        for side in "io":
            match = f'{side}ifname "{prefix}*"'
            if re.search(rf"^\s*{re.escape(match)} (counter [\w ]+)?accept", table_text, re.M):
                continue
            if (table, chain) == ("filter", "FORWARD") and family in _IPTABLES_COMMANDS:
                cures.append(_iptables_cure(_IPTABLES_COMMANDS[family], side, prefix))
            else:
                cures.append(f"nft insert rule {family} {table} {chain} '{match}' accept")
    if cures:
        yield _blocked(f"chain {chain} of table {family} {table}", cures)


def _check_legacy_iptables(settings: DataplaneSettings) -> Iterator[Finding]:
    for family, command in _IPTABLES_COMMANDS.items():
        program = f"{command}-legacy"
        # Listing a table that is not in use would load it.
        loaded = Path(f"/proc/thread-self/net/{family}_tables_names")
        if not (shutil.which(program) and loaded.exists() and "filter" in loaded.read_text()):
            continue
        rules = _output(program, "--wait", "--list-rules")
        if "\n-N cali-" in rules:
            yield _calico(program)
        elif _LEGACY_DROPS_THE_REST.search(rules) and "\n-N RS-" not in rules:
            cures = [
                _iptables_cure(program, side, prefix)
                for prefix in settings.interface_prefixes
                for side in "io"
                if f" -{side} {prefix}+ -j ACCEPT" not in rules
            ]
            if cures:
                yield _blocked(f"the FORWARD chain of {program}", cures)


def _iptables_cure(program: str, side: str, prefix: str) -> str:
    return f"{program} -I FORWARD -{side} {prefix}+ -j ACCEPT"


def _blocked(where: str, cures: list[str]) -> Finding:
    text = f"{where} drops forwarded packets, also those that policy allows"
    return Finding(_CHECK, Level.PROBLEM, text, "run: " + "; ".join(cures))


def _calico(where: str) -> Finding:
    text = f"{where} holds the rules of Calico's own dataplane, which polices the same interfaces"
    return Finding(_CHECK, Level.PROBLEM, text, "stop Felix and remove its rules")
