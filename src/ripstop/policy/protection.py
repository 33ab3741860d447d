"""How firmly a host is policed, and which hosts a change would leave more open.

Only the shape of the policy counts: whether what no rule mentions is denied, and else whether
anything is. Which ports a rule opens is the author's business.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from ripstop.policy.base import Key, Object
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import Stage
from ripstop.policy.inventory import ALL_INTERFACES, HostEndpoint
from ripstop.policy.network import Address
from ripstop.policy.one_line import ONE_LINE_TIERS
from ripstop.policy.policies import (
    REVOKED_TIER,
    Action,
    Direction,
    Policy,
    Profile,
    Rule,
    RuleHolder,
    Tier,
)

_BEARING = (HostEndpoint, Policy, Profile, Tier)
_EARLY_STAGES = (Stage.UNTRACKED, Stage.PRE_DNAT)


class Level(IntEnum):
    OPEN = 0
    DENIES_SOME = 1
    DENIES_BY_DEFAULT = 2


class Loss(NamedTuple):
    host: str
    direction: Direction
    forwarded: bool
    place: str | Address
    """An interface's name, or its address if the endpoint gives only that."""
    left: Level
    causes: tuple[Key, ...]
    """The changed objects that bear on the host. Without their changes nothing is lost."""

    def __str__(self) -> str:
        traffic = f"forwarded {self.direction}" if self.forwarded else self.direction
        where = "" if self.place == ALL_INTERFACES else f" on {self.place}"
        outcome = "no longer be denied by default" if self.left else "no longer be policed"
        more = f" and {len(self.causes) - 3} more" if len(self.causes) > 3 else ""
        causes = ", ".join(map(str, self.causes[:3])) + more or "its name"
        return f"{self.host}'s {traffic}{where} would {outcome}, through the change to {causes}"


def losses(
    objects: Mapping[Key, Object], changes: Mapping[Key, Object | None], hosts: Mapping[str, str]
) -> list[Loss]:
    """One for each host that loses. `hosts` maps its name before the change to its name after."""
    suspects = {key: new for key, new in changes.items() if may_open(objects.get(key), new)}
    renamed = {name for name, new_name in hosts.items() if name != new_name}
    if not hosts or not (suspects or renamed):
        return []
    old = {key: item for key, item in objects.items() if isinstance(item, _BEARING)}
    before = _Hosts(old.values())
    after = _Hosts(item for item in {**old, **changes}.values() if isinstance(item, _BEARING))
    found = []
    for name in sorted(before.endpoints.keys() & hosts.keys()):
        entities = before.endpoints[name] + after.endpoints[hosts[name]]
        causes = sorted(
            key
            for key, new in suspects.items()
            if _bears_on(old.get(key), entities) or _bears_on(new, entities)
        )
        if not causes and name not in renamed:
            continue
        for place, forwarded, direction in product(_places(entities), (False, True), Direction):
            had = before.level(name, place, direction, forwarded)
            if had and (left := after.level(hosts[name], place, direction, forwarded)) < had:
                found.append(Loss(name, direction, forwarded, place.label, left, tuple(causes)))
                break
    return found


def closed_by_default(objects: Iterable[Object], direction: Direction) -> set[str]:
    """The hosts that deny what no rule names, wherever they have an endpoint."""
    hosts = _Hosts(item for item in objects if isinstance(item, _BEARING))
    return {
        name
        for name, entities in hosts.endpoints.items()
        if all(
            hosts.level(name, place, direction, forwarded=False) is Level.DENIES_BY_DEFAULT
            for place in _places(entities)
        )
    }


class _Place(NamedTuple):
    """An interface, as far as a HostEndpoint tells it."""

    name: str
    addresses: tuple[Address, ...]

    @property
    def label(self) -> str | Address:
        return self.name or self.addresses[0]

    def is_named_by(self, endpoint: HostEndpoint) -> bool:
        if ALL_INTERFACES in (self.name, endpoint.interface_name):
            return False
        if self.name and endpoint.interface_name:
            return self.name == endpoint.interface_name
        return not set(self.addresses).isdisjoint(endpoint.addresses)


def _places(entities: Iterable[Entity]) -> Iterator[_Place]:
    for endpoint in map(_endpoint, entities):
        if endpoint.interface_name:
            yield _Place(endpoint.interface_name, endpoint.addresses)
        else:
            yield from (_Place("", (address,)) for address in endpoint.addresses)


class _Hosts:
    def __init__(self, objects: Iterable[Object]) -> None:
        self._cluster = Cluster(objects)
        self.endpoints: dict[str, list[Entity]] = defaultdict(list)
        for entity in self._cluster.entities:
            self.endpoints[_endpoint(entity).node].append(entity)

    def level(self, host: str, place: _Place, direction: Direction, forwarded: bool) -> Level:
        """An endpoint that names an interface takes it from the one for all interfaces."""
        own = self.endpoints[host]
        covering = [each for each in own if place.is_named_by(_endpoint(each))] or [
            each for each in own if _endpoint(each).interface_name == ALL_INTERFACES
        ]
        levels = (self._level(entity, direction, forwarded) for entity in covering)
        return min(levels, default=Level.OPEN)

    def _level(self, entity: Entity, direction: Direction, forwarded: bool) -> Level:
        """Follows a packet that only rules without conditions match."""
        level = Level.OPEN
        for holders, default in self._steps(entity, direction, forwarded):
            denies_some, action = _outline(r for each in holders for r in each.rules(direction))
            if denies_some:
                level = Level.DENIES_SOME
            if (action or default) is not Action.PASS:
                return Level.DENIES_BY_DEFAULT if (action or default) is Action.DENY else level
        return level

    def _steps(
        self, entity: Entity, direction: Direction, forwarded: bool
    ) -> Iterator[tuple[Iterable[RuleHolder], Action]]:
        """Each tier and profile in turn, with what it does when no rule matches."""
        endpoint = _endpoint(entity)
        for stage in (*_EARLY_STAGES, Stage.FORWARD if forwarded else Stage.NORMAL):
            if stage is Stage.UNTRACKED and endpoint.interface_name == ALL_INTERFACES:
                continue
            for tier, policies in self._cluster.tiers_for(entity, direction, stage):
                if tier.key.name == REVOKED_TIER:
                    continue  # its denials would hide the loss of the host's own
                yield policies, Action.PASS if stage in _EARLY_STAGES else tier.default_action
        if not forwarded:
            for profile in map(self._cluster.profile, endpoint.profiles):
                yield ([profile], Action.PASS) if profile else ([], Action.DENY)
            yield [], Action.DENY


def _outline(rules: Iterable[Rule]) -> tuple[bool, Action | None]:
    """The action of the first rule that matches everything, and whether one before it denies."""
    denies_some = False
    for rule in rules:
        if rule.action is not Action.LOG and _matches_everything(rule):
            return denies_some, rule.action
        denies_some |= rule.action is Action.DENY
    return denies_some, None


def _matches_everything(rule: Rule) -> bool:
    """To allow all of IPv4, or of IPv6, opens a host. To deny all of one does not close it."""
    if rule.action is not Action.DENY:
        source, destination = (
            replace(peer, nets=()) if any(net.prefixlen == 0 for net in peer.nets) else peer
            for peer in (rule.source, rule.destination)
        )
        rule = replace(rule, ip_version=None, source=source, destination=destination)
    return not rule.has_conditions


def may_open(old: Object | None, new: Object | None) -> bool:
    """False for most changes, which then cost no look at the hosts."""
    if isinstance(new, Policy) and old is None:
        actions = (_outline(new.rules(direction))[1] for direction in new.types)
        return not new.staged and any(each in (Action.ALLOW, Action.PASS) for each in actions)
    if isinstance(old, Policy) and new is None and old.tier in ONE_LINE_TIERS:
        # To delete a rule about some traffic says in so many words that it is not wanted.
        return any(_outline(old.rules(direction))[1] for direction in old.types)
    if isinstance(old, Policy) and isinstance(new, Policy):
        return _shape(old) != _shape(new)
    return isinstance(old or new, _BEARING)


def _shape(policy: Policy) -> object:
    return replace(policy, ingress=(), egress=()), _outline(policy.ingress), _outline(policy.egress)


def _bears_on(item: Object | None, entities: Iterable[Entity]) -> bool:
    match item:
        case Policy():
            return not item.staged and any(item.selector.matches(each.labels) for each in entities)
        case HostEndpoint():
            return any(each.key == item.key for each in entities)
        case Profile():
            return any(item.key.name in _endpoint(each).profiles for each in entities)
    return isinstance(item, Tier)


def _endpoint(entity: Entity) -> HostEndpoint:
    assert isinstance(entity.endpoint, HostEndpoint)
    return entity.endpoint
