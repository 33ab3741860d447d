"""A stand-in for IPVS, whose hook on input has priority 99."""

from tests.support.host import run


def stand_in(rule="meta mark set 0"):
    """By default, a packet that arrives unmarked stands for one that IPVS took."""
    chain = f"chain input {{ type filter hook input priority 99; {rule}; }}"
    run(f"nft 'add table inet ipvs; delete table inet ipvs; table inet ipvs {{ {chain}; }}'")
