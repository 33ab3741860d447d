"""Our nftables table of one family."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.kernel.firewall.nftables import encoding, witness
from ripstop.kernel.firewall.nftables.encoding import encode
from ripstop.kernel.firewall.nftables.expiring import NftablesExpiringStore
from ripstop.kernel.firewall.nftables.session import Command, Session
from ripstop.kernel.firewall.nftables.shield import Shield
from ripstop.kernel.firewall.nftables.watch import Watch
from ripstop.kernel.firewall.tables import SET, Content, Part, Tables, Write
from ripstop.kernel.netlink import codec
from ripstop.rules.compiler.closed import ClosedRules
from ripstop.rules.form import RANGED, Chain, Dispatch, Hook, Item, Key, Reason, Set, Stage
from ripstop.rules.render import nft_syntax, nftables_sets
from ripstop.rules.render import nftables as render
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nft_syntax import TABLE
from ripstop.rules.ruleset import Changes, Ruleset

CHAIN = "chain"
_BEFORE_FILTER = Hook.RAW_PREROUTING, Hook.RAW_OUTPUT, Hook.MANGLE_PREROUTING
_COVER_DISTANCE = 8
"""In priority. That is past 0, where 0.1.0 had its filter chains."""
_OURS = TABLE.encode() + b"\0"


class Nftables(Tables):
    is_nftables = True

    def __init__(self, family: Family, watch: Watch | None = None) -> None:
        self._session = Session(render.NFPROTO[family])
        super().__init__(family, NftablesExpiringStore(family, self._session, self._run))
        self._watch = watch or Watch()
        self.events_fd = self._watch.fileno()
        self._disturbances_when_read: int | None = None
        self._base_chains: dict[str, render.BaseChain] = {}
        self._maps: set[str] = set()
        self._shield = Shield(family, self._watch)
        self._witness: dict[Part, Content] = {}
        self._witnessing = 0
        """The flags that the witness is known to set."""

    def may_be_disturbed(self) -> bool:
        return self._watch.disturbances(self._session.generation) != self._disturbances_when_read

    def _read(self) -> dict[Part, Content]:
        self._disturbances_when_read = self._watch.disturbances(self._session.generation)
        self._witness, self._witnessing = {}, 0
        self._base_chains, self._maps = {}, set()
        if self._table_flags() is None:
            return {}
        chains: dict[str, list[object]] = {}
        for chain in self._ours(nf.NFT_MSG_GETCHAIN):
            name = codec.decode_text(chain[nf.NFTA_CHAIN_NAME])
            chains[name] = []
            if nf.NFTA_CHAIN_HOOK in chain:
                self._base_chains[name] = _decode_base_chain(chain)
        for name in _made_too_early(self._base_chains):
            del self._base_chains[name]
        for name, base in self._base_chains.items():
            chains[name].append(base)
        for rule in self._ours(nf.NFT_MSG_GETRULE):
            comments = chains.setdefault(codec.decode_text(rule[nf.NFTA_RULE_CHAIN]), [])
            comments.append(encoding.decode_comment(rule.get(nf.NFTA_RULE_USERDATA, b"")))
        found: dict[Part, Content] = {Part(CHAIN, name): tuple(c) for name, c in chains.items()}
        for attributes in list(self._ours(nf.NFT_MSG_GETSET)):
            part = Part(SET, codec.decode_text(attributes[nf.NFTA_SET_NAME]))
            flags = int.from_bytes(attributes.get(nf.NFTA_SET_FLAGS, b""))
            if flags & nf.NFT_SET_ANONYMOUS:
                continue
            if flags & nf.NFT_SET_MAP:
                self._maps.add(part.name)
            fills_itself = flags & nf.NFT_SET_EVAL or part.expires
            found[part] = set() if fills_itself else self._elements(part.name)
        for part in [part for part in found if part.name in witness.CHAINS]:
            self._witness[part] = found.pop(part)
        return found

    def _elements(self, name: str) -> set[nftables_sets.Element]:
        lists = self._session.elements(name)
        return {element for some in lists for element in encoding.decode_elements(some)}

    def numbers(self, prefixes: tuple[str, ...]) -> dict[str, set[int]]:
        sets = [] if self._table_flags() is None else list(self._ours(nf.NFT_MSG_GETSET))
        names = (codec.decode_text(attributes[nf.NFTA_SET_NAME]) for attributes in sets)
        return {
            name: {int.from_bytes(key, sys.byteorder) for key, _ in self._elements(name)}
            for name in names
            if name.startswith(prefixes)
        }

    def _ours(self, kind: int) -> Iterator[dict[int, bytes]]:
        return (found for found in self._session.dump(kind) if found[nf.NFTA_TABLE_NAME] == _OURS)

    def _table_flags(self) -> int | None:
        tables = self._ours(nf.NFT_MSG_GETTABLE)
        return next((int.from_bytes(table[nf.NFTA_TABLE_FLAGS]) for table in tables), None)

    def expected(self, prefix: str, name: str, item: Item) -> Iterator[tuple[Part, Content]]:
        if not isinstance(item, Set):
            base = [render.base_chain(item.hook)] if isinstance(item, Chain) and item.hook else []
            comments = [comment for _, comment in encoding.rules(name, item, self.family, prefix)]
            yield Part(CHAIN, prefix + name), (*base, *comments)
        if not isinstance(item, Chain):
            elements = nftables_sets.elements(item.key, item.elements.items(), self.family, prefix)
            yield Part(SET, prefix + name), set(elements)

    def prepare(self) -> bool:
        missing = sorted(set(Reason) - self.drop_counts().keys())
        chains = [name for name in witness.CHAINS if Part(CHAIN, name) not in self._witness]
        if not missing and not chains and self._table_flags() == 0:
            return False
        # A dormant table is woken by the same command, which must then be on its own.
        self._run([Command("add table", attributes=encode({nf.NFTA_TABLE_FLAGS: 0}))])
        counter = encode({nf.NFTA_OBJ_TYPE: nf.NFT_OBJECT_COUNTER, nf.NFTA_OBJ_DATA: {}})
        commands = [Command("add counter", render.counter(reason), counter) for reason in missing]
        self._run([*commands, *(Command("add chain", name) for name in chains)])
        return True

    def write(self, prefix: str, ruleset: Ruleset, changes: Changes) -> None:
        self.write_together(Write(prefix, ruleset, changes))

    def write_together(self, *writes: Write) -> None:
        covers = [command for each in writes for command in self._covers(*each)]
        commands = (command for each in writes for command in self._commands(*each))
        self._run(itertools.chain(commands, covers))
        if covers:
            grace = GracePeriod()
            grace.start()
            grace.wait()
            self._run([Command("delete chain", c.name) for c in covers if c.verb == "add chain"])

    def _covers(self, prefix: str, ruleset: Ruleset, changes: Changes) -> Iterator[Command]:
        """Later copies of the base chains that are to be hooked anew, for that moment only.

        A packet could cross the new chain before the commit fills it, and come to the old one after
        that is unhooked. It then meets the copy.
        """
        for hook in () if prefix else changes.items.intersection(Hook):
            item, base = ruleset.items.get(hook), render.base_chain(Hook(hook))
            is_moved = hook in self.present and self._base_chains.get(hook) != base
            if is_moved and isinstance(item, Chain) and item.stage is not Stage.NAT:
                name = f"{hook}.cover"
                yield encoding.add_chain_after(name, Hook(hook), _COVER_DISTANCE)
                yield from encoding.add_rules(name, item, self.family, prefix)

    def shield(self, closed: ClosedRules, marks: Marks, grace: GracePeriod) -> bool:
        is_wrong = False
        if self._witnessing != witness.flags(marks):
            items = witness.items(marks).items()
            expected = dict(part for name, item in items for part in self.expected("", name, item))
            if is_wrong := self._witness != expected:
                grace.wait()
                self._run(witness.fill(self.family, marks))
            self._witness, self._witnessing = expected, witness.flags(marks)
        self._shield.put(closed, marks)
        return is_wrong

    def _commands(self, prefix: str, ruleset: Ruleset, changes: Changes) -> Iterator[Command]:
        """In an order in which nothing is named before it exists, or deleted while it is named."""
        items = {name: ruleset.items.get(name) for name in sorted(changes.items)}
        for name in ruleset.flow_sets - changes.items:
            yield Command("flush map", prefix + name)
        surplus: list[Part] = []
        first = [c for name in items for c in self._empty(prefix + name, items[name], surplus)]
        # To load the debug log, nft needs a map's chains to exist before the map does.
        yield from sorted(first, key=lambda command: command.verb == "add map")
        for name, item in items.items():
            if isinstance(item, Chain | Dispatch):
                yield from encoding.add_rules(name, item, self.family, prefix)
            if isinstance(item, Set | Dispatch):
                yield from self._edit("add element", prefix, name, item.key, item.elements)
        for name, removed, added in changes.edits(ruleset):
            edited = ruleset.items[name]
            assert not isinstance(edited, Chain)
            yield from self._edit(
                "delete element", prefix, name, edited.key, dict.fromkeys(removed)
            )
            yield from self._edit("add element", prefix, name, edited.key, added)
        for kind, verb in ((SET, "delete set"), (CHAIN, "delete chain")):
            yield from (Command(verb, part.name) for part in surplus if part.kind == kind)
        self._maps -= {part.name for part in surplus if part.kind == SET}

    def _empty(self, name: str, item: Item | None, surplus: list[Part]) -> Iterator[Command]:
        """Leaves the item's parts in the kernel with nothing in them."""
        old = self.present.pop(name, {})
        chain, members = Part(CHAIN, name), Part(SET, name)
        for part in old:
            is_map = part.kind == SET and part.name in self._maps
            yield Command(f"flush {'map' if is_map else part.kind}", part.name)
        new = {}
        if isinstance(item, Chain | Dispatch):
            new[chain] = 0
            hook = item.hook if isinstance(item, Chain) else None
            yield from self._declare(name, hook, exists=chain in old)
        if isinstance(item, Set | Dispatch):
            new[members] = 0
            if members not in old:
                if (kind := nft_syntax.set_kind(item)) == "map":
                    self._maps.add(name)
                attributes = encode(nftables_sets.set_attributes(item, self.family))
                text = partial(nft_syntax.set_type, item, self.family)
                yield Command(f"add {kind}", name, attributes, text)
        surplus += old.keys() - new.keys()
        if new:
            self.present[name] = new

    def _declare(self, name: str, hook: Hook | None, exists: bool) -> Iterator[Command]:
        base = render.base_chain(hook) if hook else None
        if exists and self._base_chains.get(name) == base:
            return
        if exists:  # A chain's hook and priority cannot be changed.
            yield Command("delete chain", name)
        self._base_chains.pop(name, None)
        if base:
            self._base_chains[name] = base
        attributes = encoding.base_chain(base) if base else b""
        yield Command("add chain", name, attributes, partial(nft_syntax.chain, hook))

    def _edit(
        self, verb: str, prefix: str, name: str, key: Key, elements: Mapping[Any, Any]
    ) -> Iterator[Command]:
        remaining = iter(elements.items())
        count = encoding.MAX_ELEMENTS // (2 if key in RANGED else 1)  # A range takes two.

        def text(start: int) -> str:  # Keeping each message's elements for this would be slow.
            some = list(itertools.islice(elements.items(), start, start + count))
            return nft_syntax.elements(key, some, self.family, prefix)

        for start in range(0, len(elements), count):
            some = list(itertools.islice(remaining, count))
            encoded = encoding.element_list(nftables_sets.elements(key, some, self.family, prefix))
            yield Command(verb, prefix + name, encoded, partial(text, start))

    def _run(self, commands: Iterable[Command]) -> None:
        run = partial(self._session.run, commands)
        self.writes += self._watch.ignoring(run, self._session.generation)

    def drop_counts(self) -> dict[str, int]:
        counts = {}
        for found in self._ours(nf.NFT_MSG_GETOBJ):
            if int.from_bytes(found[nf.NFTA_OBJ_TYPE]) == nf.NFT_OBJECT_COUNTER:
                packets = codec.decode_attributes(found[nf.NFTA_OBJ_DATA])[nf.NFTA_COUNTER_PACKETS]
                counts[codec.decode_text(found[nf.NFTA_OBJ_NAME])] = int.from_bytes(packets)
        return {r.value: counts[render.counter(r)] for r in Reason if render.counter(r) in counts}

    def remove(self) -> list[str]:
        if self._table_flags() is None:
            return []
        self._run([Command("delete table")])
        return [f"the nftables table {nft_syntax.FAMILIES[self.family]} {TABLE}"]

    def close(self) -> None:
        self._shield.close()
        self._session.close()
        self._watch.close()


def _made_too_early(found: dict[str, render.BaseChain]) -> list[str]:
    """The chains of earlier hooks that a flush would unhook before the witness's."""
    names = list(found)
    filters = [hook for hook in Hook if hook.stage is Stage.FILTER]
    if all(found.get(hook) == render.base_chain(hook) for hook in filters):
        names = names[: max(map(names.index, filters))]
    return [hook for hook in _BEFORE_FILTER if hook in names]


def _decode_base_chain(chain: dict[int, bytes]) -> render.BaseChain:
    hook = codec.decode_attributes(chain[nf.NFTA_CHAIN_HOOK])
    fields = hook[nf.NFTA_HOOK_HOOKNUM], hook[nf.NFTA_HOOK_PRIORITY], chain[nf.NFTA_CHAIN_POLICY]
    numbers = (int.from_bytes(field, signed=True) for field in fields)
    return render.BaseChain(codec.decode_text(chain[nf.NFTA_CHAIN_TYPE]), *numbers)
