"""A stand-in for IPVS, whose hook on input has priority 99."""

from tests.support.host import run

TAKEN = "meta mark set meta mark | 1"
"""Ends a rule of the stand-in whose packets count as having been given a backend."""


def stand_in_for_the_match(monkeypatch):
    """A kernel without IPVS has no iptables match for it either."""
    monkeypatch.setattr("ripstop.rules.render.iptables._FROM_IPVS", "-m mark --mark 1/1")


def stand_in(rule="meta mark set 0"):
    """By default, a packet that arrives unmarked stands for one that IPVS took."""
    chain = f"chain input {{ type filter hook input priority 99; {rule}; }}"
    run(f"nft 'add table inet ipvs; delete table inet ipvs; table inet ipvs {{ {chain}; }}'")
