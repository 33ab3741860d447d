"""How many decisions the flow log's rate limits have turned away."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import product

from ripstop.kernel.firewall.backends import NFTABLES
from ripstop.kernel.firewall.iptables.programs import Programs
from ripstop.kernel.firewall.nftables.session import Session, Verb
from ripstop.kernel.firewall.nftables.tables import TABLE
from ripstop.kernel.netlink import codec
from ripstop.rules.bank_switch import Bank
from ripstop.rules.compiler.outcomes import GATES, UNLOGGED
from ripstop.rules.render.iptables import CHAIN_PREFIX
from ripstop.rules.render.nftables import FAMILY_NUMBERS

_SAVED_COUNTER = re.compile(rf"^\[(\d+):\d+\] -A {CHAIN_PREFIX}(\S+-log-\S+) .*{UNLOGGED}", re.M)
_EXPRESSIONS, _ELEMENT, _NAME, _DATA, _PACKETS = 4, 1, 1, 2, 2


def unlogged_counts(backend: str) -> dict[tuple[int, str], int]:
    """By family and chain. One starts again from 0 if its chain is written anew."""
    return dict(_from_nftables() if backend == NFTABLES else _from_iptables(backend))


def _from_nftables() -> Iterator[tuple[tuple[int, str], int]]:
    for family, number in FAMILY_NUMBERS.items():
        with closing(Session(number)) as session:
            for bank, gate in product(Bank, GATES.values()):
                chain = codec.text(1, TABLE) + codec.text(2, bank + gate)
                for rule in session.dump(Verb.GET_RULE, chain):
                    last = codec.decode_attributes(rule[_EXPRESSIONS])[_ELEMENT]
                    expression = codec.decode_attributes(last)
                    if codec.decode_text(expression[_NAME]) == "counter":
                        packets = codec.decode_attributes(expression[_DATA])[_PACKETS]
                        yield (family, bank + gate), int.from_bytes(packets)


def _from_iptables(variant: str) -> Iterator[tuple[tuple[int, str], int]]:
    with closing(Programs()) as programs:
        for family, command in ((4, variant), (6, variant.replace("ip", "ip6", 1))):
            for packets, chain in _SAVED_COUNTER.findall(programs.run(f"{command}-save", "-c")):
                yield (family, chain), int(packets)
