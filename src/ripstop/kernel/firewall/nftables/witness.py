"""The witness: the end of each filter hook, which marks the packets that a whole policy passed.

A flush does not happen at one instant for a packet. The kernel first empties the maps, in recent
versions, and then unhooks the chains in the order in which they were made. The witness must fail
no later than the policy does. So it comes after the policy and goes by way of a map, and the
filter hooks' chains are made before those of earlier hooks. It gets its rules only a grace period
after the policy is whole.

A fast path goes straight to the mark, since its verdict rests on no map.
"""

from collections.abc import Iterator
from functools import partial

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.kernel.firewall.nftables import encoding
from ripstop.kernel.firewall.nftables.session import Command
from ripstop.rules.fast_path import WITNESS, WITNESS_MARK
from ripstop.rules.form import Chain, Dispatch, Key, SetMark, Side, Stage, Statement, rule
from ripstop.rules.render import nft_syntax, nftables_sets

CHAINS = (WITNESS_MARK, WITNESS)


def flags(marks: Marks) -> int:
    """No policy leaves both set. With no agent they stay on, so no route may heed them."""
    return marks.allowed | marks.admitted


def items(marks: Marks) -> dict[str, Chain | Dispatch]:
    """The map has an element for every packet."""
    always = dict.fromkeys((0, marks.allowed), WITNESS_MARK)
    mark = rule(SetMark(flags(marks), flags(marks) | marks.tunnel))
    return {
        WITNESS_MARK: Chain(Stage.FILTER, (mark,)),
        WITNESS: Dispatch(
            Stage.FILTER, Key.MARK, Side.SOURCE, Statement.RETURN, always, marks.allowed, size=4
        ),
    }


def fill(family: Family, marks: Marks) -> Iterator[Command]:
    """The chains must exist."""
    for name, item in items(marks).items():
        yield Command("flush chain", name)
        if isinstance(item, Dispatch):
            attributes = encoding.encode(nftables_sets.set_attributes(item, family))
            yield Command("add map", name, attributes, partial(nft_syntax.set_type, item, family))
            yield Command("flush map", name)
            cases = list(item.elements.items())
            elements = encoding.element_list(nftables_sets.elements(item.key, cases, family, ""))
            text = partial(nft_syntax.elements, item.key, cases, family, "")
            yield Command("add element", name, elements, text)
        yield from encoding.add_rules(name, item, family, "")
