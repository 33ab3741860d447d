"""Which policies apply to an endpoint, and in what order."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, Self

from ripstop.host.policies import Direction, PolicyKey
from ripstop.messages import dataplane_pb2 as pb


class Tier(NamedTuple):
    name: str
    policies: tuple[PolicyKey, ...]
    passes: bool
    """What none of its rules decides goes on to the next tier, instead of being denied."""


class PolicyList(NamedTuple):
    """All that judges an endpoint's packets. A tier that is skipped is left out."""

    ingress: tuple[Tier, ...] = ()
    egress: tuple[Tier, ...] = ()
    profiles: tuple[PolicyKey, ...] = ()

    @classmethod
    def parse(cls, tiers: Iterable[pb.TierInfo], profiles: Iterable[str] = ()) -> Self:
        parsed = [_tier(tier.SerializeToString()) for tier in tiers]
        return cls(
            tuple(ingress for ingress, _ in parsed if ingress.policies),
            tuple(egress for _, egress in parsed if egress.policies),
            tuple(map(PolicyKey.of_profile, profiles)),
        )

    def tiers(self, direction: Direction) -> tuple[Tier, ...]:
        return self.ingress if direction is Direction.INGRESS else self.egress

    def keys(self) -> Iterator[PolicyKey]:
        for tier in self.ingress + self.egress:
            yield from tier.policies
        yield from self.profiles


NO_POLICY = PolicyList()


# Replicas have equal tiers, and then share one copy.
@lru_cache(maxsize=256)
def _tier(encoded: bytes) -> tuple[Tier, Tier]:
    message = pb.TierInfo.FromString(encoded)
    action = message.default_action.lower()
    if action not in ("", "deny", "pass"):
        raise ValueError(f"tier {message.name!r} ends in {message.default_action!r}")

    def enforced(policies: Iterable[pb.PolicyID]) -> Tier:
        keys = (_shared(PolicyKey.of(policy)) for policy in policies)
        return Tier(message.name, tuple(key for key in keys if not key.is_staged), action == "pass")

    return enforced(message.ingress_policies), enforced(message.egress_policies)


@lru_cache(maxsize=1 << 14)
def _shared(key: PolicyKey) -> PolicyKey:
    return key
