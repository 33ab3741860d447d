"""Choosing a backend, and what concerns them all."""

from collections import Counter
from collections.abc import Collection
from contextlib import closing, suppress
from itertools import product

from ripstop.host.addresses import FAMILIES, Family
from ripstop.kernel.firewall.banks import is_enforcing
from ripstop.kernel.firewall.iptables.programs import NFT, VARIANTS, is_installed, variant_in_use
from ripstop.kernel.firewall.iptables.tables import Iptables, remove_ipsets
from ripstop.kernel.firewall.nftables.tables import Nftables
from ripstop.kernel.firewall.nftables.watch import Watch
from ripstop.kernel.firewall.tables import FirewallError, Tables
from ripstop.rules.form import Reason
from ripstop.rules.render.iptables import CHAIN_PREFIX

NFTABLES = "nftables"
BACKENDS = ("auto", NFTABLES, "iptables", *VARIANTS)


def _open(backend: str, family: Family) -> Tables:
    return Nftables(family) if backend == NFTABLES else Iptables(backend, family)


def open_both_families(backend: str) -> dict[Family, Tables]:
    if backend != NFTABLES:
        watch = Watch(CHAIN_PREFIX.encode()) if backend == NFT else None
        return {family: Iptables(backend, family, watch) for family in FAMILIES}
    shared = Watch()
    return {family: Nftables(family, shared) for family in FAMILIES}


def resolve(backend: str) -> str:
    if backend not in BACKENDS:
        raise ValueError(f"there is no backend {backend!r}: use one of {', '.join(BACKENDS)}")
    if backend == NFTABLES or (backend == "auto" and _has_nftables()):
        return NFTABLES
    variant = backend if backend in VARIANTS else variant_in_use()
    for program in (f"{variant}-restore", "ipset"):
        if not is_installed(program):
            raise FirewallError(f"{program} is not installed: install iptables and ipset")
    return variant


def _has_nftables() -> bool:
    try:
        with closing(Nftables(4)) as tables:
            tables.drop_counts()
    except OSError:
        return False
    return True


def _usable(backend: str) -> list[str]:
    """For "auto", every backend that this host could have used."""
    names = [NFTABLES] if backend in ("auto", NFTABLES) and _has_nftables() else []
    chosen = [name for name in VARIANTS if backend in ("auto", "iptables", name)]
    return names + [name for name in chosen if is_installed(f"{name}-save")]


def is_enforced_elsewhere(backend: str, family: Family) -> bool:
    """Whether another backend has rules of ours in force, from before a change of backend."""
    for name in set(_usable("auto")) - {backend}:
        with suppress(OSError), closing(_open(name, family)) as tables:
            if is_enforcing(tables):
                return True
    return False


def drop_counts(backend: str = "auto") -> dict[str, int]:
    """The packets that our rules have dropped in this namespace, by reason."""
    counts = Counter({reason.value: 0 for reason in Reason})
    for name, family in product(_usable(backend), FAMILIES):
        with closing(_open(name, family)) as tables:
            counts.update(tables.drop_counts())
    return dict(counts)


def remove_firewall(keep: Collection[tuple[str, Family]] = ()) -> list[str]:
    """Removes all that is ours from every backend and family, and says what that was."""
    removed = []
    for family in FAMILIES:
        for name in _usable("auto"):
            if (name, family) not in keep:
                with closing(_open(name, family)) as tables:
                    removed += tables.remove()
        if is_installed("ipset") and not any((name, family) in keep for name in VARIANTS):
            removed += remove_ipsets(family)
    return removed
