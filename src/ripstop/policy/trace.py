"""An answer, with every step that led to it."""

from dataclasses import dataclass

from ripstop.policy.bans import Ban
from ripstop.policy.base import Origin
from ripstop.policy.entities import Entity
from ripstop.policy.flow import Flow, Stage
from ripstop.policy.matching import Miss
from ripstop.policy.policies import Action, Direction, Policy, Profile, Rule, Tier


@dataclass(frozen=True, slots=True)
class RuleTrace:
    rule: Rule
    misses: tuple[Miss, ...]
    """Empty if the rule matched."""


@dataclass(frozen=True, slots=True)
class PolicyTrace:
    policy: Policy | Profile
    rules: tuple[RuleTrace, ...]
    """Those that were tried. If there is an action, the last of them gave it."""
    action: Action | None

    @property
    def counts(self) -> bool:
        """A staged policy's action is only what it would do."""
        staged = isinstance(self.policy, Policy) and self.policy.staged
        return self.action is not None and not staged


@dataclass(frozen=True, slots=True)
class TierTrace:
    tier: Tier
    policies: tuple[PolicyTrace, ...]
    action: Action
    by_default: bool
    """No rule decided."""


@dataclass(frozen=True, slots=True)
class Check:
    """What one endpoint does with the packet. Pass means that it leaves it to the next check."""

    entity: Entity
    direction: Direction
    stage: Stage
    action: Action
    reason: str
    origin: Origin | None = None
    tiers: tuple[TierTrace, ...] = ()
    profiles: tuple[PolicyTrace, ...] = ()
    is_reply: bool = False
    """It is about the answer to a TCP handshake, which untracked policy can stop."""
    flow: Flow | None = None
    """The packet as this check saw it: before or after DNAT, or the reply."""
    ban: Ban | None = None
    """Set if this denies it, and no policy."""

    @property
    def policies(self) -> list[PolicyTrace]:
        """Every policy and profile that was tried, in order."""
        return [*(policy for tier in self.tiers for policy in tier.policies), *self.profiles]

    @property
    def decided_by(self) -> tuple[Policy | Profile, Rule] | None:
        for trace in self.policies:
            if trace.counts and trace.action is self.action is not Action.PASS:
                return trace.policy, trace.rules[-1].rule
        return None


@dataclass(frozen=True, slots=True)
class Verdict:
    flow: Flow
    allowed: bool
    checks: tuple[Check, ...]
    """Every check on the packet's path, including those after a deny."""
    delivered: Flow
    """The flow as it arrives: for a published port, at the workload."""

    def __bool__(self) -> bool:
        return self.allowed
