"""Reads the chains that end in a counter. One starts again from 0 if it is written anew."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import product

from ripstop.kernel.firewall.backends import NFTABLES
from ripstop.kernel.firewall.iptables.programs import Programs
from ripstop.kernel.firewall.nftables.session import Session
from ripstop.kernel.netlink import codec
from ripstop.rules.bank_switch import Bank
from ripstop.rules.compiler.outcomes import GATES, hit_counters
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.iptables import CHAIN_PREFIX
from ripstop.rules.render.nftables import NFPROTO

_SAVED_RULE = re.compile(rf"^\[(\d+):\d+\] -A {CHAIN_PREFIX}(\S+)", re.M)

_Count = tuple[tuple[int, str], int]


def unlogged_counts(backend: str) -> dict[tuple[int, str], int]:
    """The decisions that the flow log's rate limits have kept out, by family and chain."""
    return _counts(backend, {bank + gate for bank, gate in product(Bank, GATES.values())})


def hit_counts(backend: str, policies: Iterable[str]) -> dict[str, int]:
    """By the names of these global policies, over both families and banks."""
    owners = {
        bank + chain: name for name in policies for chain in hit_counters(name) for bank in Bank
    }
    hits = Counter(dict.fromkeys(owners.values(), 0))
    for (_, chain), packets in _counts(backend, set(owners)).items():
        hits[owners[chain]] += packets
    return hits


def _counts(backend: str, chains: set[str]) -> dict[tuple[int, str], int]:
    return dict(_from_nftables(chains) if backend == NFTABLES else _from_iptables(backend, chains))


def _from_nftables(chains: set[str]) -> Iterator[_Count]:
    for family, number in NFPROTO.items():
        with closing(Session(number)) as session:
            for chain in chains:
                for rule in session.dump(nf.NFT_MSG_GETRULE, codec.text(nf.NFTA_RULE_CHAIN, chain)):
                    expressions = codec.decode_attributes(rule[nf.NFTA_RULE_EXPRESSIONS])
                    last = codec.decode_attributes(expressions[nf.NFTA_LIST_ELEM])
                    if codec.decode_text(last[nf.NFTA_EXPR_NAME]) == "counter":
                        counter = codec.decode_attributes(last[nf.NFTA_EXPR_DATA])
                        yield (family, chain), int.from_bytes(counter[nf.NFTA_COUNTER_PACKETS])


def _from_iptables(variant: str, chains: set[str]) -> Iterator[_Count]:
    """Of each rule, so that a chain's last rule has the last word."""
    with closing(Programs()) as programs:
        for family, command in ((4, variant), (6, variant.replace("ip", "ip6", 1))):
            for packets, chain in _SAVED_RULE.findall(programs.run(f"{command}-save", "-c")):
                if chain in chains:
                    yield (family, chain), int(packets)
