"""Lists the filter rules that are not ours. With no other table, that starts no program."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ripstop.kernel import failsafe_table
from ripstop.kernel.firewall.nftables.pause import PAUSE_TABLE
from ripstop.kernel.firewall.nftables.shield import SHIELD_TABLE
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.other_firewalls import iptables_save, nft_json
from ripstop.kernel.other_firewalls.tables import Table
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nft_syntax import TABLE

IPTABLES = {"ip": "iptables", "ip6": "ip6tables"}

_FAMILIES = {1: "inet", nf.NFPROTO_IPV4: "ip", nf.NFPROTO_IPV6: "ip6"}
_OURS = (TABLE, SHIELD_TABLE, PAUSE_TABLE, failsafe_table.TABLE.split()[1])
# kube-proxy's can be huge, and the last exists only while firewalld reloads.
_HARMLESS = ("nat", "raw", "mangle", "kube-proxy", "firewalld_policy_drop")
_DORMANT = 1
_TIMEOUT_SECONDS = 120


def run(*command: str) -> str:
    """Raises OSError, with what the program said."""
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
            text=True,
            errors="replace",
            env=os.environ | {"LC_ALL": "C.UTF-8", "LANGUAGE": ""},
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(str(error)) from None
    if done.returncode:
        raise OSError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def other_tables() -> Iterator[Table]:
    """Raises OSError."""
    try:
        for family, name in _nftables_tables():
            yield _nftables_table(family, name)
        for family, program in legacy_programs():
            yield iptables_save.read_table(_save(program), family, program)
    except (ValueError, LookupError, TypeError) as error:
        raise OSError(f"a listing has a form that is not known: {error!r}") from error


def legacy_programs() -> Iterator[tuple[str, str]]:
    """With their families, and only those in use: listing a table would load it."""
    for family, command in IPTABLES.items():
        loaded = Path(f"/proc/thread-self/net/{family}_tables_names")
        program = f"{command}-legacy"
        if shutil.which(program) and loaded.exists() and "filter" in loaded.read_text():
            yield family, program


def _nftables_tables() -> Iterator[tuple[str, str]]:
    request = nf.NFNL_SUBSYS_NFTABLES << 8 | nf.NFT_MSG_GETTABLE
    try:
        with closing(Channel(NETLINK_NETFILTER)) as channel:
            answers = channel.dump(request, codec.NFGENMSG.pack(0, 0))
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.EOPNOTSUPP, errno.EPROTONOSUPPORT):
            return  # This kernel has no nftables.
        raise
    for answer in answers:
        found = codec.decode_attributes(answer.body, codec.NFGENMSG.size)
        family, name = _FAMILIES.get(answer.body[0]), codec.decode_text(found[nf.NFTA_TABLE_NAME])
        is_dormant = int.from_bytes(found[nf.NFTA_TABLE_FLAGS]) & _DORMANT
        if family and name not in _OURS + _HARMLESS and not is_dormant:
            yield family, name


def _nftables_table(family: str, name: str) -> Table:
    program = f"{IPTABLES.get(family)}-nft"
    if name == "filter" and family in IPTABLES and shutil.which(program):
        # nft shows iptables' matches as blanks, and iptables cannot show what nft wrote.
        try:
            text = _save(program)
        except OSError:
            text = ""
        table = iptables_save.read_table(text, family, program)
        if any(table.chains.values()) or any(each.drops_the_rest for each in table.base_chains):
            return table
    text = run("nft", "--json", "--terse", "list", "table", family, name)
    return nft_json.read_table(text, family, name)


def _save(program: str) -> str:
    return run(f"{program}-save", "-t", "filter")
