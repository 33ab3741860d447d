"""How many decisions the flow log's rate limits have kept out of the log."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import product

from ripstop.kernel.firewall.backends import NFTABLES
from ripstop.kernel.firewall.iptables.programs import Programs
from ripstop.kernel.firewall.nftables.session import Session
from ripstop.kernel.netlink import codec
from ripstop.rules.bank_switch import Bank
from ripstop.rules.compiler.outcomes import GATES, UNLOGGED
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.iptables import CHAIN_PREFIX
from ripstop.rules.render.nftables import NFPROTO

_SAVED_COUNTER = re.compile(rf"^\[(\d+):\d+\] -A {CHAIN_PREFIX}(\S+-log-\S+) .*{UNLOGGED}", re.M)


def unlogged_counts(backend: str) -> dict[tuple[int, str], int]:
    """By family and chain. One starts again from 0 if its chain is written anew."""
    return dict(_from_nftables() if backend == NFTABLES else _from_iptables(backend))


def _from_nftables() -> Iterator[tuple[tuple[int, str], int]]:
    for family, number in NFPROTO.items():
        with closing(Session(number)) as session:
            for bank, gate in product(Bank, GATES.values()):
                chain = codec.text(nf.NFTA_RULE_CHAIN, bank + gate)
                for rule in session.dump(nf.NFT_MSG_GETRULE, chain):
                    last = codec.decode_attributes(rule[nf.NFTA_RULE_EXPRESSIONS])[
                        nf.NFTA_LIST_ELEM
                    ]
                    expression = codec.decode_attributes(last)
                    if codec.decode_text(expression[nf.NFTA_EXPR_NAME]) == "counter":
                        counter = codec.decode_attributes(expression[nf.NFTA_EXPR_DATA])
                        yield (
                            (family, bank + gate),
                            int.from_bytes(counter[nf.NFTA_COUNTER_PACKETS]),
                        )


def _from_iptables(variant: str) -> Iterator[tuple[tuple[int, str], int]]:
    with closing(Programs()) as programs:
        for family, command in ((4, variant), (6, variant.replace("ip", "ip6", 1))):
            for packets, chain in _SAVED_COUNTER.findall(programs.run(f"{command}-save", "-c")):
                yield (family, chain), int(packets)
