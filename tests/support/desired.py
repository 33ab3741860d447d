"""Short ways to say what a firewall should enforce."""

from ripstop.messages import dataplane_pb2 as pb


def rule(action="allow", protocol=None, port=None, **fields):
    if protocol is not None:
        fields["protocol"] = {"number" if isinstance(protocol, int) else "name": protocol}
    if port is not None:
        fields["dst_ports"] = [{"first": port, "last": port}]
    return pb.Rule(action=action, **fields)


def policy_id(name):
    return pb.PolicyID(name=name, kind="GlobalNetworkPolicy")


def set_policy(desired, name, ingress=(), egress=()):
    desired.set_policy(policy_id(name), pb.Policy(inbound_rules=ingress, outbound_rules=egress))


def set_members(desired, name, *members):
    has_ports = name.startswith("ports")
    kind = pb.IPSetUpdate.ADDRESS_AND_PORT if has_ports else pb.IPSetUpdate.NET
    desired.set_ip_set(pb.IPSetUpdate(id=name, members=members, type=kind))


def change_members(desired, name, added=(), removed=()):
    desired.change_ip_set(
        pb.IPSetDeltaUpdate(id=name, added_members=added, removed_members=removed)
    )


def tier(ingress=(), egress=(), default="Deny", name="default"):
    return pb.TierInfo(
        name=name,
        ingress_policies=map(policy_id, ingress),
        egress_policies=map(policy_id, egress),
        default_action=default,
    )


def allow_everything(desired):
    """Makes the profile "open"."""
    desired.set_profile("open", pb.Profile(inbound_rules=[rule()], outbound_rules=[rule()]))


def addresses(number):
    return f"10.0.{number >> 8}.{number & 255}", f"fd00::{number:x}"


def set_workload(desired, number, *tiers, **fields):
    """On the interface cali<number>, with `addresses(number)`."""
    four, six = addresses(number)
    defaults = {"state": "active", "ipv4_nets": [four], "ipv6_nets": [six], "profile_ids": ["open"]}
    desired.set_workload(f"cali{number}", pb.WorkloadEndpoint(tiers=tiers, **defaults | fields))
