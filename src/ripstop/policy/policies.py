"""Rules, and what holds them. Every kind of policy is lowered to this one form."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from ripstop.policy.base import BUILT_IN, Key, Lookup, Object, Origin
from ripstop.policy.labels import NO_LABELS, Labels
from ripstop.policy.network import Icmp, Network, PortRange
from ripstop.policy.selector import ALL, Selector

DEFAULT_TIER = "default"
ADMIN_TIER = "kube-admin"
BASELINE_TIER = "kube-baseline"
CILIUM_TIER = "cilium:early"
REVOKED_TIER = "ripstop-revoked"
"""The controller denies revoked hosts in it."""


class Action(StrEnum):
    ALLOW = "Allow"
    DENY = "Deny"
    PASS = "Pass"
    LOG = "Log"


class Direction(StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"

    @property
    def opposite(self) -> "Direction":
        return Direction.EGRESS if self is Direction.INGRESS else Direction.INGRESS


@dataclass(frozen=True, slots=True)
class Peer:
    """A rule's conditions on one end of a packet. All must hold; an empty one is no condition.

    `selector` holds if the address belongs to an entity that it matches, and `not_selector` if
    it belongs to none. A name among the ports stands for the (address, protocol, port) triples
    of the entities that declare it and match `selector`.
    """

    selector: Selector | None = None
    not_selector: Selector | None = None
    nets: tuple[Network, ...] = ()
    not_nets: tuple[Network, ...] = ()
    ports: tuple[PortRange | str, ...] = ()
    not_ports: tuple[PortRange | str, ...] = ()
    domains: tuple[str, ...] = ()
    service: Key | None = None
    written: Labels = field(default=NO_LABELS, compare=False)
    """The user's own fields behind the selectors, such as `podSelector`, and their text."""


ANYONE = Peer()

RATE_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


@dataclass(frozen=True, slots=True)
class RateLimit:
    """A token bucket of new connections for each source address. The excess is dropped."""

    count: int
    unit: str
    burst: int

    def __str__(self) -> str:
        return f"{self.count}/{self.unit}, burst {self.burst}"


@dataclass(frozen=True, slots=True)
class Rule:
    """If a rule has nets, they are all of one family, and `ip_version` names it."""

    action: Action
    protocol: int | None = None
    not_protocol: int | None = None
    ip_version: int | None = None
    icmp: Icmp | None = None
    not_icmp: Icmp | None = None
    source: Peer = ANYONE
    destination: Peer = ANYONE
    number: int = field(default=1, compare=False)
    """The place, from 1, of the written rule. One of those may be lowered to several."""
    name: str = field(default="", compare=False)
    origin: Origin = field(default=BUILT_IN, compare=False)
    interfaces: tuple[str, ...] = ()
    """The host's, that the packet comes in or leaves by. A final `*` makes a name a prefix."""
    not_interfaces: tuple[str, ...] = ()
    rejects: bool = False
    """Of a Deny: the sender is told."""
    rate_limit: RateLimit | None = None
    """Of an Allow."""

    @property
    def written_action(self) -> str:
        return "Reject" if self.rejects else self.action.value

    @property
    def names_interfaces(self) -> bool:
        return bool(self.interfaces or self.not_interfaces)

    @property
    def has_conditions(self) -> bool:
        return replace(self, rejects=False, rate_limit=None) != Rule(self.action)


@dataclass(frozen=True, slots=True)
class RuleHolder(Object):
    ingress: tuple[Rule, ...] = ()
    egress: tuple[Rule, ...] = ()

    def rules(self, direction: Direction) -> tuple[Rule, ...]:
        return self.ingress if direction is Direction.INGRESS else self.egress


@dataclass(frozen=True, slots=True)
class Policy(RuleHolder):
    """Governs, in the directions of `types`, the endpoints that `selector` matches."""

    selector: Selector = ALL
    types: tuple[Direction, ...] = (Direction.INGRESS,)
    tier: str = DEFAULT_TIER
    order: float | None = None
    staged: bool = False
    replaces: bool = False
    """It is staged to take the place of the enforced policy of its name, or to delete that."""
    do_not_track: bool = False
    pre_dnat: bool = False
    apply_on_forward: bool = False
    written: Labels = field(default=NO_LABELS, compare=False)
    """The user's own fields behind `selector`, and their text."""
    unused_rules: tuple[Rule, ...] = field(default=(), compare=False)
    """Written for a direction that `types` leaves out, and so without effect."""


class Condition(NamedTuple):
    """Something that a rule also goes by, and that no verdict takes in."""

    what: str
    rule: str
    """As written."""
    origin: Origin


@dataclass(frozen=True, slots=True)
class PolicyGroup(Object):
    """Another engine's policy that can be judged, but not enforced."""

    policies: tuple[Policy, ...] = ()
    conditions: tuple[Condition, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Profile(RuleHolder):
    labels: Labels = NO_LABELS
    """Inherited by whatever names this profile."""


@dataclass(frozen=True, slots=True)
class Tier(Object):
    order: float | None = None
    default_action: Action = Action.DENY


def tier_key(name: str) -> Key:
    return Key("Tier", "", name)


BUILT_IN_TIERS = {
    ADMIN_TIER: Tier(tier_key(ADMIN_TIER), 1_000, Action.PASS),
    CILIUM_TIER: Tier(tier_key(CILIUM_TIER), 999_999, Action.PASS),
    DEFAULT_TIER: Tier(tier_key(DEFAULT_TIER), 1_000_000, Action.DENY),
    BASELINE_TIER: Tier(tier_key(BASELINE_TIER), 10_000_000, Action.PASS),
}


def find_tier(name: str, lookup: Lookup) -> Tier:
    """A tier that does not exist comes last and denies, so its policies are still enforced."""
    found = BUILT_IN_TIERS.get(name) or lookup(tier_key(name))
    return found if isinstance(found, Tier) else Tier(tier_key(name))


def blamed_for_default_deny(selecting: Iterable[Policy], direction: Direction) -> Policy:
    """The policy to name for a tier's default deny: one with rules, if there is one."""
    enforced = (policy for policy in selecting if not policy.staged)
    return max(enforced, key=lambda policy: bool(policy.rules(direction)))


def tier_sort_key(tier: Tier) -> tuple[float, str]:
    return math.inf if tier.order is None else tier.order, tier.key.name


def policy_sort_key(policy: Policy) -> tuple[float, str]:
    """The order within a tier. Ties go by the joined text, as in Calico: `a-b` precedes `a`."""
    kind, namespace, name = policy.key
    return math.inf if policy.order is None else policy.order, f"{name}/{namespace}/{kind}"
