"""Whether a share protects the host itself, and the shares that keep it so when nothing else does.

A *held* item is one that the host enforces on its own authority. Its name has a prefix that no
manifest's can have, so it never clashes with what a controller sends.
"""

from collections import deque
from collections.abc import Iterable, Iterator, MutableSequence, Sequence

from ripstop.host.host_endpoints import ANY_INTERFACE
from ripstop.host.one_line import ALLOWING, PARTIAL
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.items import key_of, rank_of

_HELD = "held:"
HELD_FOR_WORKLOADS = "held-for-workloads:"
_DEFAULT_ALLOW = "projectcalico-default-allow"
# The controller denies revoked hosts in it, on every endpoint. That polices no host.
_REVOKED_TIER = "ripstop-revoked"
_SET_FIELDS = [field.name for field in pb.Rule.DESCRIPTOR.fields if field.name.endswith("set_ids")]


def is_default_allow(profile: str) -> bool:
    return profile.removeprefix(_HELD) == _DEFAULT_ALLOW


def policed_directions(share: Iterable[pb.ToDataplane], but: tuple[str, ...] = PARTIAL) -> set[str]:
    """Those of "ingress" and "egress" in which some host endpoint does not simply allow all."""
    directions = set()
    for update in _host_endpoints(share):
        if not any(map(is_default_allow, update.endpoint.profile_ids)):
            directions |= {"ingress", "egress"}
        directions |= directions_in(_tiers(update.endpoint), but)
    return directions


def directions_in(tiers: Iterable[pb.TierInfo], but: tuple[str, ...] = ()) -> set[str]:
    """Those in which the tiers have an enforced policy whose name starts with none of `but`."""
    return {
        direction
        for tier in tiers
        if tier.name != _REVOKED_TIER
        for direction in ("ingress", "egress")
        for policy in getattr(tier, f"{direction}_policies")
        if _is_enforced(policy) and not policy.name.removeprefix(_HELD).startswith(but)
    }


def closes_anything(share: Iterable[pb.ToDataplane]) -> bool:
    """Also by a one-line rule, which alone does not make a host count as protected."""
    return bool(policed_directions(share, ALLOWING))


def loses_protection(before: Sequence[pb.ToDataplane], after: Sequence[pb.ToDataplane]) -> bool:
    for ignored in (PARTIAL, ALLOWING):
        had, has = policed_directions(before, ignored), policed_directions(after, ignored)
        if "ingress" in had - has or (had and not has):
            return True
    return False


def held_items(share: Iterable[pb.ToDataplane]) -> list[pb.ToDataplane]:
    return [message for message in share if _name_of(message).startswith(_HELD)]


def hold(share: Sequence[pb.ToDataplane]) -> list[pb.ToDataplane]:
    """The share's host endpoints and all that they refer to, as held items."""
    hosts = (message for message in share if message.HasField("host_endpoint_update"))
    return _hold(hosts, share, _HELD)


def hold_workloads(
    endpoints: Iterable[pb.ToDataplane],
    share: Sequence[pb.ToDataplane],
    prefix: str = HELD_FOR_WORKLOADS,
) -> list[pb.ToDataplane]:
    """Those endpoints, which keep their ids, and all that they refer to as held items."""
    return _hold(endpoints, share, prefix)


def _hold(
    endpoints: Iterable[pb.ToDataplane], share: Sequence[pb.ToDataplane], prefix: str
) -> list[pb.ToDataplane]:
    due, held = deque(endpoints), []
    items: dict[bytes, list[pb.ToDataplane]] = {}
    for message in share if due else ():
        items.setdefault(key_of(message), []).append(message)
    while due:
        held.append(copy := pb.ToDataplane.FromString(due.popleft().SerializeToString()))
        for needed in _rename(copy, prefix):
            due += items.pop(key_of(needed), ())
    return sorted(held, key=rank_of)


def failsafes_only() -> list[pb.ToDataplane]:
    """Closes every interface but loopback."""
    allow = [pb.Rule(action="allow")]
    profile = pb.ProfileUpdate(
        id=pb.ProfileID(name=_DEFAULT_ALLOW),
        profile=pb.Profile(inbound_rules=allow, outbound_rules=allow),
    )
    endpoints = {
        "failsafes-only": pb.HostEndpoint(name=ANY_INTERFACE),
        "failsafes-only/lo": pb.HostEndpoint(name="lo", profile_ids=[_DEFAULT_ALLOW]),
    }
    updates = (
        pb.HostEndpointUpdate(id=pb.HostEndpointID(endpoint_id=name), endpoint=endpoint)
        for name, endpoint in endpoints.items()
    )
    hosts = (pb.ToDataplane(host_endpoint_update=update) for update in updates)
    return hold([pb.ToDataplane(profile_update=profile), *hosts])


def _host_endpoints(share: Iterable[pb.ToDataplane]) -> Iterator[pb.HostEndpointUpdate]:
    return (each.host_endpoint_update for each in share if each.HasField("host_endpoint_update"))


def _tiers(host: pb.HostEndpoint) -> list[pb.TierInfo]:
    return [*host.tiers, *host.untracked_tiers, *host.pre_dnat_tiers, *host.forward_tiers]


def _is_enforced(policy: pb.PolicyID) -> bool:
    return not policy.kind.startswith("Staged")


def _name_of(message: pb.ToDataplane) -> str:
    return (
        message.host_endpoint_update.id.endpoint_id
        or message.policy_update.id.name
        or message.profile_update.id.name
        or message.ipset_update.id
        or message.ipset_delta_update.id
    )


def _rename_references(
    profiles: MutableSequence[str], tiers: Iterable[pb.TierInfo], prefix: str
) -> Iterator[pb.ToDataplane]:
    for index, name in enumerate(profiles):
        yield pb.ToDataplane(profile_remove=pb.ProfileRemove(id=pb.ProfileID(name=name)))
        profiles[index] = prefix + name
    for tier in tiers:
        for named in (*tier.ingress_policies, *tier.egress_policies):
            yield pb.ToDataplane(policy_remove=pb.PolicyRemove(id=named))
            named.name = prefix + named.name


def _rename(message: pb.ToDataplane, prefix: str) -> Iterator[pb.ToDataplane]:
    """Makes it a held item. Yields what it refers to, by the former names."""
    rules: list[pb.Rule] = []
    if message.HasField("host_endpoint_update"):
        host = message.host_endpoint_update
        host.id.endpoint_id = prefix + host.id.endpoint_id
        yield from _rename_references(host.endpoint.profile_ids, _tiers(host.endpoint), prefix)
    elif message.HasField("workload_endpoint_update"):
        workload = message.workload_endpoint_update.endpoint
        yield from _rename_references(workload.profile_ids, workload.tiers, prefix)
    elif message.HasField("policy_update"):
        policy = message.policy_update
        policy.id.name = prefix + policy.id.name
        rules = [*policy.policy.inbound_rules, *policy.policy.outbound_rules]
    elif message.HasField("profile_update"):
        profile = message.profile_update
        profile.id.name = prefix + profile.id.name
        rules = [*profile.profile.inbound_rules, *profile.profile.outbound_rules]
    else:
        ip_set = getattr(message, message.WhichOneof("payload") or "")
        ip_set.id = prefix + ip_set.id
    for ids in (getattr(rule, field) for rule in rules for field in _SET_FIELDS):
        for index, name in enumerate(ids):
            yield pb.ToDataplane(ipset_remove=pb.IPSetRemove(id=name))
            ids[index] = prefix + name
