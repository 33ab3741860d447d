"""The witnesses: chains in the policy's table that mark the packets which a whole policy passed.

A flush does not happen at one instant for a packet. The kernel first empties the maps, in recent
versions, and then unhooks the chains in the order in which they were made. A witness must fail
no later than the policy does. So it comes after the policy at its hook, goes by way of a map, and
is made before the policy's chains. It gets its rule only a grace period after the policy is whole.
"""

from collections.abc import Iterator
from functools import partial

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.kernel.firewall.nftables import encoding
from ripstop.kernel.firewall.nftables.session import Command
from ripstop.rules.form import Chain, Dispatch, Hook, Key, SetMark, Side, Stage, Statement, rule
from ripstop.rules.render import nft_syntax, nftables_sets
from ripstop.rules.render import nftables as render

PREFIX = "witness"
PRIORITY = 17
"""Unusual, so that no other program's chain comes before the shield's and overwrites the mark."""
HOOKED = {f"{PREFIX}-{hook.point}": hook for hook in (Hook.INPUT, Hook.FORWARD, Hook.OUTPUT)}
_MAP, _MARKER = PREFIX, f"{PREFIX}-mark"

Found = dict[str, object]
"""By name, each chain and map as `Tables.read` describes one."""


def base_chain(hook: Hook, priority: int = PRIORITY) -> render.BaseChain:
    return render.base_chain(hook)._replace(priority=priority)


def add_base_chain(name: str, hook: Hook, priority: int = PRIORITY) -> Command:
    text = f"{{ type filter hook {hook.point} priority {priority}; policy accept; }}"
    return Command("add chain", name, encoding.base_chain(base_chain(hook, priority)), lambda: text)


def flags(marks: Marks) -> int:
    """No policy leaves both set. With no agent they stay on, so no route may heed them."""
    return marks.allowed | marks.admitted


def _items(marks: Marks) -> tuple[Dispatch, Chain]:
    """The map has an element for every packet."""
    always = dict.fromkeys((0, marks.allowed), _MARKER)
    return (
        Dispatch(Stage.FILTER, Key.MARK, Side.SOURCE, Statement.RETURN, always, marks.allowed),
        Chain(Stage.FILTER, (rule(SetMark(flags(marks), flags(marks))),)),
    )


def expected(family: Family, marks: Marks) -> Found:
    dispatch, marker = _items(marks)
    _, lookup = next(encoding.rules(_MAP, dispatch, family, ""))
    _, marking = next(encoding.rules(_MARKER, marker, family, ""))
    return {
        _MAP: set(nftables_sets.elements(dispatch.key, dispatch.elements.items(), family, "")),
        _MARKER: (marking,),
        **{name: (base_chain(hook), lookup) for name, hook in HOOKED.items()},
    }


def fill(family: Family, marks: Marks) -> Iterator[Command]:
    """The chains of `HOOKED` must exist."""
    dispatch, marker = _items(marks)
    yield Command("add chain", _MARKER)
    yield from (Command("flush chain", name) for name in (_MARKER, *HOOKED))
    yield from encoding.add_rules(_MARKER, marker, family, "")
    attributes = encoding.encode(nftables_sets.set_attributes(dispatch, family))
    yield Command("add map", _MAP, attributes, partial(nft_syntax.set_type, dispatch, family))
    yield Command("flush map", _MAP)
    items = list(dispatch.elements.items())
    elements = encoding.element_list(nftables_sets.elements(dispatch.key, items, family, ""))
    text = partial(nft_syntax.elements, dispatch.key, items, family, "")
    yield Command("add element", _MAP, elements, text)
    lookup = next(encoding.add_rules(_MAP, dispatch, family, ""))
    yield from (lookup._replace(name=name) for name in HOOKED)
