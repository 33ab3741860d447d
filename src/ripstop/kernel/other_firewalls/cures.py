"""Has ufw, firewalld and Docker let Ripstop's traffic through for good, and takes that back."""

from collections.abc import Iterator
from typing import NamedTuple

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.forwarding import is_first_namespace
from ripstop.kernel.other_firewalls import docker, firewalld, ufw
from ripstop.kernel.other_firewalls.blockages import (
    DOCKER,
    FIREWALLD,
    UFW,
    Blockage,
    by_firewall,
    find_blockages,
)
from ripstop.kernel.other_firewalls.traffic import Traffic, served_ports

_ALLOW = {UFW: ufw.allow, FIREWALLD: firewalld.allow, DOCKER: docker.allow}
_WITHDRAW = {UFW: ufw.withdraw, FIREWALLD: firewalld.withdraw, DOCKER: docker.withdraw}


class Step(NamedTuple):
    text: str
    has_failed: bool = False


def can_cure(blockage: Blockage) -> bool:
    """What the user has limited or denied by a rule stays so."""
    return blockage.firewall in _ALLOW and not (blockage.is_partial or blockage.is_deliberate)


def docker_may_block() -> bool:
    return is_first_namespace() and docker.may_block_at_next_start()


def cure(settings: DataplaneSettings) -> Iterator[Step]:
    """Raises OSError if it cannot list the rules."""
    due = by_firewall(filter(can_cure, find_blockages(settings)))
    if docker_may_block():
        due.setdefault(DOCKER, [])
    for name, blockages in due.items():
        yield from _allow(name, [each.traffic for each in blockages], settings.interface_prefixes)


def cure_docker(prefixes: tuple[str, ...]) -> Iterator[Step]:
    """Whether or not it drops anything yet."""
    return _allow(DOCKER, [], prefixes)


def _allow(name: str, needed: list[Traffic], prefixes: tuple[str, ...]) -> Iterator[Step]:
    try:
        if not is_first_namespace():
            raise OSError("its files are for the machine's own network namespace, not this one")
        yield from map(Step, _ALLOW[name](needed, prefixes))
    except OSError as error:
        yield Step(f"cannot change {name}: {error}", has_failed=True)


def withdraw_cures() -> Iterator[Step]:
    """The port of a controller that still runs here stays open."""
    for name, withdraw in _WITHDRAW.items() if is_first_namespace() else ():
        try:
            yield from map(Step, withdraw(served_ports()))
        except OSError as error:
            yield Step(f"cannot take back what `doctor --fix` gave {name}: {error}", True)
