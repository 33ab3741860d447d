"""Calico's policies, tiers and profiles."""

from dataclasses import replace

from ripstop.manifests import values
from ripstop.manifests.calico_metadata import STORED_VERSION
from ripstop.manifests.calico_rules import HAS_NAMESPACE, rules, selector, written
from ripstop.manifests.fields import Field
from ripstop.manifests.scoping import DIRECTIONS, governing, in_namespace
from ripstop.policy import labels
from ripstop.policy.base import Key
from ripstop.policy.labels import shared_labels
from ripstop.policy.policies import (
    BUILT_IN_TIERS,
    DEFAULT_TIER,
    Action,
    Direction,
    Policy,
    Profile,
    Tier,
)
from ripstop.policy.profiles import DEFAULT_ALLOW, find_profile
from ripstop.policy.selector import ALL, NOTHING, Has, Selector, all_of

_FIELDS = (
    *("selector", "serviceAccountSelector", "types", "ingress", "egress"),
    *("tier", "order", "performanceHints"),
)
_GLOBAL_FIELDS = ("namespaceSelector", "doNotTrack", "preDNAT", "applyOnForward")


def policy(key: Key, document: Field) -> Policy:
    is_staged = key.kind.startswith("Staged")
    spec = document["spec"].only(
        *_FIELDS, *(() if key.namespace else _GLOBAL_FIELDS), *["stagedAction"] * is_staged
    )
    for hint in spec["performanceHints"].items():
        hint.word(["AssumeNeededOnEveryNode"], "")
    result = Policy(
        key,
        rules(spec, Direction.INGRESS, key.namespace),
        rules(spec, Direction.EGRESS, key.namespace),
        selector=_subject(spec, key.namespace),
        tier=values.name(spec["tier"]) or DEFAULT_TIER,
        order=spec["order"].real(),
        do_not_track=spec["doNotTrack"].boolean(),
        pre_dnat=spec["preDNAT"].boolean(),
        apply_on_forward=spec["applyOnForward"].boolean(),
        written=shared_labels(
            written(spec, "selector", "namespaceSelector", "serviceAccountSelector")
        ),
        origin=document.origin,
    )
    types = {item.choice(DIRECTIONS, Direction.INGRESS) for item in spec["types"].items()}
    if document["apiVersion"].text() == STORED_VERSION and not result.pre_dnat:
        # Only Calico's own API fills in types. Felix takes a policy with none to govern both.
        types = types or set(Direction)
    types = types or {way for way in Direction if result.rules(way)} or {Direction.INGRESS}
    if not key.namespace:
        _check_host_options(result, types, spec)
    result = governing(result, types)
    return staged(result, spec) if is_staged else result


def staged(enforced: Policy, spec: Field) -> Policy:
    action = spec["stagedAction"].word(("Set", "Delete", "Learn", "Ignore"), "Set")
    previews = action in ("Set", "Learn")
    subject = enforced.selector if previews else NOTHING
    return replace(enforced, staged=True, replaces=action != "Ignore", selector=subject)


def _subject(spec: Field, namespace: str) -> Selector:
    if namespace:
        accounts = selector(spec["serviceAccountSelector"], labels.SERVICE_ACCOUNT_PREFIX)
        return all_of(in_namespace(namespace), selector(spec["selector"]) or ALL, accounts or ALL)
    # Beside one of these two, all() means everything that has a namespace, or an account.
    has_account = Has(labels.SERVICE_ACCOUNT)
    namespaces = selector(spec["namespaceSelector"], labels.NAMESPACE_PREFIX, HAS_NAMESPACE)
    accounts = selector(spec["serviceAccountSelector"], labels.SERVICE_ACCOUNT_PREFIX, has_account)
    everything = HAS_NAMESPACE if namespaces else has_account if accounts else ALL
    own = selector(spec["selector"], everything=everything)
    return all_of(own or ALL, namespaces or ALL, accounts or ALL)


def _check_host_options(policy: Policy, types: set[Direction], spec: Field) -> None:
    if policy.pre_dnat and policy.do_not_track:
        spec["preDNAT"].error("cannot be joined with doNotTrack", "keep one of the two")
    if policy.pre_dnat and (policy.egress or Direction.EGRESS in types):
        spec["preDNAT"].error("applies only to ingress", "move egress to another policy")
    if (policy.pre_dnat or policy.do_not_track) and not policy.apply_on_forward:
        option = spec["preDNAT" if policy.pre_dnat else "doNotTrack"]
        option.error("also sees forwarded traffic", "add applyOnForward: true")


def tier(key: Key, document: Field) -> Tier:
    spec = document["spec"].only("order", "defaultAction")
    fixed = BUILT_IN_TIERS.get(key.name)
    usual = fixed or Tier(key)
    order = spec["order"].real()
    actions = {"Deny": Action.DENY, "Pass": Action.PASS}
    action = spec["defaultAction"].choice(actions, usual.default_action)
    result = Tier(key, usual.order if order is None else order, action, origin=document.origin)
    if fixed and result != fixed:
        cure = f"keep order {fixed.order} and defaultAction {fixed.default_action}"
        spec.error(f"the tier {key.name} is built in and cannot be changed", cure)
    return result


def profile(key: Key, document: Field) -> Profile:
    spec = document["spec"].only("ingress", "egress", "labelsToApply")
    result = Profile(
        key,
        rules(spec, Direction.INGRESS, ""),
        rules(spec, Direction.EGRESS, ""),
        values.labels(spec["labelsToApply"]),
        origin=document.origin,
    )
    if key.name == DEFAULT_ALLOW and result != find_profile(DEFAULT_ALLOW, lambda key: None):
        spec.error(f"the profile {key.name} is built in and cannot be changed", "use another name")
    return result
