"""Reading what `iptables-save` and `ipset` print."""

import re
from collections import Counter
from dataclasses import dataclass, field

from ripstop.kernel.firewall.tables import Part
from ripstop.rules.render.iptables import CHAIN_PREFIX

_RULE = re.compile(r"\[(\d+):\d+\] -A (\S+) ?(.*)")
_COMMENT = re.compile(r'--comment (?:"([^"]*)"|(\S+))')
_JUMP = re.compile(rf"-[jg] {CHAIN_PREFIX}(\S+)$")
_KUBE_JUMP = re.compile(r"-j (KUBE-\S+)$")
_SET_HEADER = re.compile(r"^Name: (\S+)$.*?^Number of entries: (\d+)$", re.MULTILINE | re.DOTALL)


@dataclass
class Saved:
    """Parts are named without our prefix, and their kind is the table."""

    comments: dict[Part, list[str]] = field(default_factory=dict)
    packets: Counter[Part] = field(default_factory=Counter)
    jumps: dict[Part, list[str]] = field(default_factory=dict)
    """The rules of other chains that lead to one of ours, each as its chain and its arguments."""
    first_jumps: set[Part] = field(default_factory=set)
    """Our chains that are called, with no condition, by the first rule of another."""
    kube_chains: set[str] = field(default_factory=set)
    """Those of Kubernetes that the filter table calls on input or forward."""

    @classmethod
    def parse(cls, text: str) -> "Saved":
        """From `iptables-save -c`."""
        saved, table, previous = cls(), "", ""
        for line in text.splitlines():
            if line.startswith("*"):
                table, previous = line[1:], ""
            elif line.startswith(f":{CHAIN_PREFIX}"):
                saved.comments[Part(table, line.split()[0][1 + len(CHAIN_PREFIX) :])] = []
            elif rule := _RULE.fullmatch(line):
                packets, chain, arguments = rule.groups()
                saved._add(table, chain, arguments, int(packets), is_first=chain != previous)
                previous = chain
        return saved

    def _add(self, table: str, chain: str, arguments: str, packets: int, is_first: bool) -> None:
        if chain.startswith(CHAIN_PREFIX):
            part = Part(table, chain.removeprefix(CHAIN_PREFIX))
            comment = _COMMENT.search(arguments)
            self.comments[part].append(comment[1] or comment[2] or "" if comment else arguments)
            self.packets[part] += packets
        elif jump := _JUMP.search(arguments):
            part = Part(table, jump[1])
            self.jumps.setdefault(part, []).append(f"{chain} {arguments}")
            if is_first and jump.start() == 0:
                self.first_jumps.add(part)
        elif table == "filter" and chain in ("INPUT", "FORWARD"):
            self.kube_chains.update(_KUBE_JUMP.findall(arguments))


def set_members(text: str, prefix: str) -> dict[str, set[str]]:
    """From `ipset save`."""
    sets: dict[str, set[str]] = {}
    for line in text.splitlines():
        verb, name, rest = line.split(" ", 2)
        if name.startswith(prefix):
            members = sets.setdefault(name.removeprefix(prefix), set())
            if verb == "add":
                members.add(rest)
    return sets


def set_sizes(text: str, prefix: str) -> dict[str, int]:
    """From `ipset list -terse`."""
    headers = _SET_HEADER.findall(text)
    return {name[len(prefix) :]: int(size) for name, size in headers if name.startswith(prefix)}
