"""Helpers that limit a policy to its namespace and its directions, for all kinds."""

from dataclasses import replace
from functools import lru_cache

from ripstop.policy import labels
from ripstop.policy.policies import Direction, Policy
from ripstop.policy.selector import Has, Selector, all_of, equals, negate

DIRECTIONS = {"Ingress": Direction.INGRESS, "Egress": Direction.EGRESS}


@lru_cache(maxsize=1024)
def in_namespace(namespace: str) -> Selector:
    return equals(labels.NAMESPACE, namespace)


def endpoints_and_sets(selector: Selector) -> Selector:
    """Keeps a selector off nodes and service backends, which to a user have no labels at all."""
    return all_of(selector, negate(Has(labels.ROLE))) if selector.matches({}) else selector


def governing(policy: Policy, types: set[Direction]) -> Policy:
    """The policy limited to these directions."""
    unused = tuple(rule for way in Direction if way not in types for rule in policy.rules(way))
    ordered = tuple(way for way in Direction if way in types)
    if not unused and not policy.unused_rules and ordered == policy.types:
        return policy
    return replace(
        policy,
        types=ordered,
        ingress=policy.ingress if Direction.INGRESS in types else (),
        egress=policy.egress if Direction.EGRESS in types else (),
        unused_rules=unused,
    )
