"""Our nftables table of one family."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.nftables import encoding
from ripstop.kernel.firewall.nftables.encoding import encode
from ripstop.kernel.firewall.nftables.session import Command, Session, Verb
from ripstop.kernel.firewall.nftables.timed import TimedSets
from ripstop.kernel.firewall.nftables.watch import Watch
from ripstop.kernel.firewall.tables import SET, Content, Part, Tables
from ripstop.kernel.netlink import codec
from ripstop.rules.form import Chain, Dispatch, Item, Key, Reason, Set
from ripstop.rules.render import nftables as render
from ripstop.rules.render import nftables_sets
from ripstop.rules.ruleset import Changes, Ruleset

TABLE = "ripstop"
CHAIN = "chain"
_IN_TABLE = codec.text(1, TABLE)
_OURS = TABLE.encode() + b"\0"
_ANONYMOUS = 1
_PACKETS = 2

_Header = list[render.BaseChain]
"""Empty for a chain that the kernel does not call itself."""


def _about(verb: Verb, name: str, more: bytes = b"") -> Command:
    name_attribute = 3 if verb in (Verb.NEW_CHAIN, Verb.DELETE_CHAIN) else 2
    return Command(verb, name, _IN_TABLE + codec.text(name_attribute, name) + more)


class Nftables(Tables):
    def __init__(self, family: Family, watch: Watch | None = None) -> None:
        self._session = Session(render.FAMILY_NUMBERS[family])
        super().__init__(family, TimedSets(TABLE, family, self._session, self._run))
        self._watch = watch or Watch(TABLE)
        self.news = self._watch.fileno()
        self._disturbances_when_read: int | None = None
        self._headers: dict[str, _Header] = {}

    def may_be_disturbed(self) -> bool:
        return self._watch.disturbances(self._session.generation) != self._disturbances_when_read

    def _read(self) -> dict[Part, Content]:
        self._disturbances_when_read = self._watch.disturbances(self._session.generation)
        if self._table_flags() is None:
            return {}
        headers = {codec.decode_text(c[3]): _header(c) for c in self._ours(Verb.GET_CHAIN)}
        self._headers = {name: header for name, header in headers.items() if header}
        chains: dict[str, list[object]] = {name: [*header] for name, header in headers.items()}
        for rule in self._ours(Verb.GET_RULE):
            comments = chains.setdefault(codec.decode_text(rule[2]), [])
            comments.append(encoding.decode_comment(rule.get(7, b"")))
        found: dict[Part, Content] = {Part(CHAIN, name): tuple(c) for name, c in chains.items()}
        for attributes in list(self._ours(Verb.GET_SET)):
            name, flags = codec.decode_text(attributes[2]), int.from_bytes(attributes.get(3, b""))
            if flags & _ANONYMOUS:
                continue
            if flags & nftables_sets.FILLED_BY_PACKETS or Part(SET, name).expires:
                found[Part(SET, name)] = set()
            else:
                found[Part(SET, name)] = self._elements(name)
        return found

    def _elements(self, name: str) -> set[nftables_sets.Element]:
        lists = self._session.dump(Verb.GET_ELEMENTS, _IN_TABLE + codec.text(2, name))
        return {element for some in lists for element in encoding.decode_elements(some.get(3, b""))}

    def _ours(self, verb: Verb) -> Iterator[dict[int, bytes]]:
        return (found for found in self._session.dump(verb, _IN_TABLE) if found[1] == _OURS)

    def _table_flags(self) -> int | None:
        return next((int.from_bytes(table[2]) for table in self._ours(Verb.GET_TABLE)), None)

    def expected(self, prefix: str, name: str, item: Item) -> Iterator[tuple[Part, Content]]:
        if not isinstance(item, Set):
            comments = [comment for _, comment in encoding.rules(name, item, self.family, prefix)]
            yield Part(CHAIN, prefix + name), (*_base_chain(item), *comments)
        if not isinstance(item, Chain):
            elements = nftables_sets.elements(item.key, item.elements, self.family, prefix)
            yield Part(SET, prefix + name), set(elements)

    def prepare(self) -> bool:
        missing = sorted(set(Reason) - self.drop_counts().keys())
        if not missing and self._table_flags() == 0:
            return False
        # A dormant table is woken by the same command, which must then be on its own.
        self._run([Command(Verb.NEW_TABLE, TABLE, _IN_TABLE + encode({2: 0}))])
        counter = encode({3: render.COUNTER, 4: {}})
        self._run(_about(Verb.NEW_OBJECT, render.counter(r), counter) for r in missing)
        return True

    def write(self, prefix: str, ruleset: Ruleset, changes: Changes) -> None:
        self._run(self._commands(prefix, ruleset, changes))

    def _commands(self, prefix: str, ruleset: Ruleset, changes: Changes) -> Iterator[Command]:
        """In an order in which nothing is named before it exists, or deleted while it is named."""
        items = {name: ruleset.items.get(name) for name in sorted(changes.items)}
        for name in ruleset.flow_sets - changes.items:
            yield _about(Verb.DELETE_ELEMENTS, prefix + name)
        surplus: list[Part] = []
        for name, item in items.items():
            yield from self._empty(prefix + name, item, surplus)
        for name, item in items.items():
            if isinstance(item, Chain | Dispatch):
                for expressions, comment in encoding.rules(name, item, self.family, prefix):
                    note = codec.attribute(7, encoding.encode_comment(comment))
                    yield _about(Verb.NEW_RULE, prefix + name, codec.nested(4, expressions) + note)
            if isinstance(item, Set | Dispatch):
                yield from self._edit(Verb.NEW_ELEMENTS, prefix, name, item.key, item.elements)
        for name, removed, added in changes.edits(ruleset):
            edited = ruleset.items[name]
            assert not isinstance(edited, Chain)
            yield from self._edit(
                Verb.DELETE_ELEMENTS, prefix, name, edited.key, dict.fromkeys(removed)
            )
            yield from self._edit(Verb.NEW_ELEMENTS, prefix, name, edited.key, added)
        for kind, verb in ((SET, Verb.DELETE_SET), (CHAIN, Verb.DELETE_CHAIN)):
            yield from (_about(verb, part.name) for part in surplus if part.kind == kind)

    def _empty(self, name: str, item: Item | None, surplus: list[Part]) -> Iterator[Command]:
        """Leaves the item's parts in the kernel with nothing in them."""
        old = self.present.pop(name, {})
        chain, members = Part(CHAIN, name), Part(SET, name)
        for part in old:
            yield _about(Verb.DELETE_ELEMENTS if part.kind == SET else Verb.DELETE_RULES, part.name)
        new = {}
        if isinstance(item, Chain | Dispatch):
            new[chain] = 0
            yield from self._declare(name, _base_chain(item), exists=chain in old)
        if isinstance(item, Set | Dispatch):
            new[members] = 0
            if members not in old:
                attributes = {**nftables_sets.set_attributes(item, self.family), 10: 0}
                yield _about(Verb.NEW_SET, name, encode(attributes))
        surplus += old.keys() - new.keys()
        if new:
            self.present[name] = new

    def _declare(self, name: str, header: _Header, exists: bool) -> Iterator[Command]:
        if exists and self._headers.get(name, []) == header:
            return
        if exists:  # A chain's hook and priority cannot be changed.
            yield _about(Verb.DELETE_CHAIN, name)
        self._headers.pop(name, None)
        attributes = b""
        for kind, point, priority, policy in header:
            attributes = encode({4: {1: point, 2: priority}, 5: policy, 7: kind})
            self._headers[name] = header
        yield _about(Verb.NEW_CHAIN, name, attributes)

    def _edit(
        self, verb: Verb, prefix: str, name: str, key: Key, elements: Mapping[Any, Any]
    ) -> Iterator[Command]:
        for some in encoding.element_lists(
            nftables_sets.elements(key, elements, self.family, prefix)
        ):
            yield _about(verb, prefix + name, codec.nested(3, some))

    def _run(self, commands: Iterable[Command]) -> None:
        run = partial(self._session.run, commands)
        self.writes += self._watch.ignoring(run, self._session.generation)

    def drop_counts(self) -> dict[str, int]:
        counts = {
            codec.decode_text(found[2]): int.from_bytes(codec.decode_attributes(found[4])[_PACKETS])
            for found in self._ours(Verb.GET_OBJECT)
            if int.from_bytes(found[3]) == render.COUNTER
        }
        return {r.value: counts[render.counter(r)] for r in Reason if render.counter(r) in counts}

    def remove(self) -> list[str]:
        if self._table_flags() is None:
            return []
        self._run([Command(Verb.DELETE_TABLE, TABLE, _IN_TABLE)])
        return [f"the nftables table {'ip' if self.family == 4 else 'ip6'} {TABLE}"]

    def close(self) -> None:
        self._session.close()
        self._watch.close()


def _base_chain(item: Chain | Dispatch) -> _Header:
    return [render.base_chain(item.hook)] if isinstance(item, Chain) and item.hook else []


def _header(chain: dict[int, bytes]) -> _Header:
    """What `_base_chain` would give for a chain that the kernel lists."""
    if 4 not in chain:
        return []
    hook = codec.decode_attributes(chain[4])
    point, priority, policy = (int.from_bytes(n, signed=True) for n in (hook[1], hook[2], chain[5]))
    return [render.BaseChain(codec.decode_text(chain[7]), point, priority, policy)]
