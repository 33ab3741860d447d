"""Our iptables chains and ipsets of one family."""

import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.iptables.expiring import IpsetExpiringStore
from ripstop.kernel.firewall.iptables.programs import NFT, Programs
from ripstop.kernel.firewall.iptables.saved import Saved, set_members, set_sizes
from ripstop.kernel.firewall.nftables.session import Session
from ripstop.kernel.firewall.nftables.watch import Watch
from ripstop.kernel.firewall.tables import SET, Content, Part, Tables, comment
from ripstop.rules.bank_switch import Bank
from ripstop.rules.form import Chain, Dispatch, Item, Reason, Rule, Set, Stage, Statement
from ripstop.rules.render import iptables as render
from ripstop.rules.render.iptables import CHAIN_PREFIX
from ripstop.rules.ruleset import Changes, Ruleset

_DROP_CHAINS = {
    Part(stage.value, render.drop_chain(reason, bank).removeprefix(CHAIN_PREFIX)): reason
    for stage, reasons in {
        Stage.RAW: (Reason.POLICY, Reason.SPOOFED, Reason.CLEARTEXT),
        Stage.MANGLE: (Reason.POLICY, Reason.BANNED, Reason.INVALID, Reason.CLEARTEXT),
        Stage.FILTER: tuple(reason for reason in Reason if reason is not Reason.SPOOFED),
    }.items()
    for reason in reasons
    for bank in Bank
}
_ACCEPT = "accept"
_ACCEPT_CHAINS = [Part(Stage.FILTER.value, bank + _ACCEPT) for bank in Bank]
"""We come first in each hook, so what we accept must meet kube-proxy's refusals here.

Each bank has its own, so that a release that does not know the chain deletes it with its callers.
"""
_KUBE_PROXY_REFUSALS = ("KUBE-PROXY-FIREWALL", "KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES")
_CALLED_FIRST = "called first"
_MAX_LINES_IN_A_USER_NAMESPACE = 100
_FULL_READ_SHARE = 0.01
"""Members are compared, and not just counted, as often as takes this share of the time."""


class _Script:
    """Input for `iptables-restore --noflush`, where naming a chain makes it or empties it."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[list[str], list[str], list[str]]] = defaultdict(
            lambda: ([], [], [])
        )

    def fill(self, part: Part, rules: Iterable[str]) -> None:
        chain = CHAIN_PREFIX + part.name
        self._steps[part.kind][0].append(f":{chain} - [0:0]")
        self._steps[part.kind][1].extend(f"-A {chain} {rule}" for rule in rules)

    def add(self, part: Part, line: str) -> None:
        self._steps[part.kind][1].append(line)

    def delete(self, part: Part) -> None:
        self.fill(part, ())
        self._steps[part.kind][2].append(f"-X {CHAIN_PREFIX}{part.name}")

    def text(self, max_lines: int | None) -> str:
        text = []
        for table, steps in self._steps.items():
            lines = [line for step in steps for line in step]
            size = max_lines or len(lines)
            for start in range(0, len(lines), size):
                text += [f"*{table}", *lines[start : start + size], "COMMIT"]
        return "".join(f"{line}\n" for line in text)


class Iptables(Tables):
    def __init__(self, variant: str, family: Family, watch: Watch | None = None) -> None:
        self._programs = Programs()
        self._store = IpsetExpiringStore(family, self._programs)
        super().__init__(family, self._store)
        self._command = variant if family == 4 else variant.replace("ip", "ip6", 1)
        self._sets = render.set_prefix(family)
        self._saved = Saved()
        self._next_full_read = 0.0
        self._recent: tuple[int | None, Saved] = None, self._saved
        self._session = Session(socket.AF_UNSPEC) if variant == NFT else None
        is_limited = self._session and not self._session.is_privileged
        self._max_lines = _MAX_LINES_IN_A_USER_NAMESPACE if is_limited else None
        self._watch = watch
        self.events_fd = watch.fileno() if watch else None
        self._disturbances_when_checked = self._disturbances()

    def _disturbances(self) -> int:
        """The nft variant announces changes to rules. Those to sets are only found by looking."""
        if not (self._watch and self._session):
            return 0
        return self._watch.disturbances(self._session.generation)

    def has_news(self) -> bool:
        return self._disturbances() != self._disturbances_when_checked

    def may_be_disturbed(self) -> bool:
        self._disturbances_when_checked = self._disturbances()
        if time.monotonic() > self._next_full_read:
            return True
        saved = self._recently_saved()
        found = {part: hash(content) for part, content in _chains(saved)}
        sizes = set_sizes(self._programs.run("ipset", "list", "-terse"), self._sets)
        found |= {Part(SET, name): size for name, size in sizes.items()}
        found = {part: summary for part, summary in found.items() if not part.expires}
        believed = {part: n for parts in self.present.values() for part, n in parts.items()}
        is_stale = any(saved.comments.get(part) != _accept_rules(saved) for part in _ACCEPT_CHAINS)
        return found != believed or is_stale or bool(_broken_drop_chains(saved))

    def _recently_saved(self) -> Saved:
        """The nft variant's rules are the same for as long as the kernel counts no transaction."""
        generation = self._session.generation() if self._session else None
        if generation is None or generation != self._recent[0]:
            self._recent = generation, self._save()
        return self._recent[1]

    def _save(self) -> Saved:
        return Saved.parse(self._programs.run(f"{self._command}-save", "-c"))

    def _read(self) -> dict[Part, Content]:
        started = time.monotonic()
        self._saved = self._save()
        sets = set_members(self._programs.run("ipset", "save"), self._sets)
        self._next_full_read = started + (time.monotonic() - started) / _FULL_READ_SHARE
        return dict(_chains(self._saved)) | {Part(SET, name): found for name, found in sets.items()}

    def expected(self, prefix: str, name: str, item: Item) -> Iterator[tuple[Part, Content]]:
        if isinstance(item, Set):
            yield Part(SET, prefix + name), set(self._members(item))
        else:
            for part, content, _ in self._rendered(prefix, name, item):
                yield part, content

    def _members(self, item: Set, elements: Iterable[object] | None = None) -> Iterable[str]:
        return render.members(
            item.key, item.elements if elements is None else elements, self.family
        )

    def _rendered(
        self, prefix: str, name: str, item: Chain | Dispatch
    ) -> Iterator[tuple[Part, Content, list[str]]]:
        for chain, rules in render.chains(name, item):
            comments = [_CALLED_FIRST] if isinstance(item, Chain) and item.hook else []
            lines = []
            for rule in rules:
                matches, target = self._rule(rule, item.stage, prefix)
                comments.append(comment(" ".join(self._rule(rule, item.stage, "")), rule.note))
                lines.append(f'{matches} -m comment --comment "{comments[-1]}" {target}')
            yield Part(item.stage.value, prefix + chain), tuple(comments), lines

    def _rule(self, rule: Rule, stage: Stage, prefix: str) -> tuple[str, str]:
        matches, target = render.rule(rule, self.family, prefix)
        if rule.action is Statement.ACCEPT and stage is Stage.FILTER:
            target = f"-g {CHAIN_PREFIX}{prefix}{_ACCEPT}"
        elif rule.action is Statement.DISCARD and stage is Stage.NAT:
            target = render.NAT_DISCARD
        return matches, target

    def prepare(self) -> bool:
        script = _Script()
        for part in (broken := _broken_drop_chains(self._saved)):
            script.fill(part, ["-j DROP"])
        wanted = _accept_rules(self._saved)
        for part in _ACCEPT_CHAINS:
            if (found := self._saved.comments.get(part, [])) != wanted:
                script.fill(part, wanted)
            # That kube-proxy has come or gone is no damage.
            if found[-1:] != wanted[-1:]:
                broken.append(part)
        self._restore(script)
        return bool(broken)

    def write(self, prefix: str, ruleset: Ruleset, changes: Changes) -> None:
        script, filling, destroying = _Script(), list[str](), list[str]()
        names = set(changes.items)
        for name, removed, added in changes.edits(ruleset):
            item = ruleset.items[name]
            if not isinstance(item, Set):
                names.add(name)
                continue
            for verb, elements in (("del", removed), ("add", added)):
                lines = self._set_lines(verb, prefix + name, item, elements)
                filling += lines
                step = len(lines) if verb == "add" else -len(lines)
                self.present[prefix + name][Part(SET, prefix + name)] += step
        for name in sorted(names):
            old = self.present.pop(prefix + name, {})
            new = {}
            if isinstance(desired := ruleset.items.get(name), Set):
                new = self._fill_set(prefix + name, desired, old, filling)
            elif desired:
                new = self._fill_chains(prefix, name, desired, old, script)
            if new:
                self.present[prefix + name] = new
            for part in old.keys() - new.keys():
                if part.kind == SET:
                    destroying.append(f"destroy {self._sets}{part.name}")
                else:
                    self._delete_jumps(part, script)
                    script.delete(part)
        self._ipset(filling)
        self._restore(script, in_one_piece=not prefix)
        self._ipset(destroying)

    def _set_lines(self, verb: str, name: str, item: Set, elements: Iterable[object]) -> list[str]:
        return [f"{verb} {self._sets}{name} {member}" for member in self._members(item, elements)]

    def _fill_set(
        self, name: str, item: Set, old: dict[Part, int], lines: list[str]
    ) -> dict[Part, int]:
        if Part(SET, name) in old:
            lines.append(f"flush {self._sets}{name}")
        else:
            kind = f"{render.SET_TYPES[item.key]} family {'inet' if self.family == 4 else 'inet6'}"
            size = f"hashsize {max(64, len(item.elements) // 2)} maxelem {1 << 24}"
            lines.append(f"create {self._sets}{name} {kind} {size}")
        members = self._set_lines("add", name, item, item.elements)
        lines += members
        return {Part(SET, name): len(members)}

    def _fill_chains(
        self, prefix: str, name: str, item: Chain | Dispatch, old: dict[Part, int], script: _Script
    ) -> dict[Part, int]:
        new = {}
        for part, content, rules in self._rendered(prefix, name, item):
            new[part] = hash(content)
            if old.get(part) == new[part]:
                continue
            script.fill(part, rules)
            if isinstance(item, Chain) and item.hook:
                # First, because a rule before ours could accept what policy denies.
                jump = f"{item.hook.point.upper()} -j {CHAIN_PREFIX}{part.name}"
                self._delete_jumps(part, script)
                script.add(part, f"-I {jump}")
                self._saved.jumps[part] = [jump]
        return new

    def _delete_jumps(self, part: Part, script: _Script) -> None:
        for jump in self._saved.jumps.pop(part, ()):
            script.add(part, f"-D {jump}")

    def _restore(self, script: _Script, in_one_piece: bool = False) -> None:
        if not (text := script.text(None if in_one_piece else self._max_lines)):
            return

        def restore() -> int:
            self._programs.run(f"{self._command}-restore", "--noflush", "--wait", text=text)
            return text.count("\nCOMMIT\n")

        self.writes += 1
        if self._watch and self._session:
            self._watch.ignoring(restore, self._session.generation)
        else:
            restore()

    def _ipset(self, lines: list[str]) -> None:
        if lines:
            self.writes += 1
            self._programs.run("ipset", "restore", text="".join(f"{line}\n" for line in lines))

    def drop_counts(self) -> dict[str, int]:
        packets = self._save().packets
        counts = Counter[str]()
        for part, reason in _DROP_CHAINS.items():
            counts[reason.value] += packets[part]
        return counts

    def remove(self) -> list[str]:
        self._saved = self._save()
        script = _Script()
        for part in self._saved.comments:
            self._delete_jumps(part, script)
            script.delete(part)
        self._restore(script)
        count = len(self._saved.comments)
        return [f"{count} {self._command} chains"] if count else []

    def close(self) -> None:
        self._programs.close()
        self._store.close()
        if self._session:
            self._session.close()
        if self._watch:
            self._watch.close()


def remove_ipsets(family: Family) -> list[str]:
    """Both variants use the same sets, so these go after the chains of both."""
    prefix = render.set_prefix(family)
    with closing(Programs()) as programs:
        names = set_sizes(programs.run("ipset", "list", "-terse"), prefix)
        if not names:
            return []
        programs.run("ipset", "restore", text="".join(f"destroy {prefix}{n}\n" for n in names))
    return [f"{len(names)} IPv{family} ipsets"]


def _chains(saved: Saved) -> Iterator[tuple[Part, Content]]:
    for part, comments in saved.comments.items():
        if part not in _DROP_CHAINS and part not in _ACCEPT_CHAINS:
            is_called = part in saved.first_jumps and len(saved.jumps[part]) == 1
            yield part, (*[_CALLED_FIRST] * is_called, *comments)


def _accept_rules(saved: Saved) -> list[str]:
    """Only chains that kube-proxy itself calls, so that it can delete those that it gives up."""
    chains = (chain for chain in _KUBE_PROXY_REFUSALS if chain in saved.kube_chains)
    return [*(f"-m conntrack --ctstate NEW -j {chain}" for chain in chains), "-j ACCEPT"]


def _broken_drop_chains(saved: Saved) -> list[Part]:
    return [part for part in _DROP_CHAINS if saved.comments.get(part) != ["-j DROP"]]
