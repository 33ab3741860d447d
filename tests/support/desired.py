"""Short ways to say what a firewall should enforce."""

from ripstop.host.host_endpoints import HostPolicies
from ripstop.host.policies import Policy, PolicyKey
from ripstop.host.workloads import Workload, WorkloadID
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
    put_policy(desired, name, pb.Policy(inbound_rules=ingress, outbound_rules=egress))


def put_policy(desired, name, message):
    desired.set_policy(PolicyKey.of(policy_id(name)), message and Policy.parse(message))


def put_profile(desired, name, message):
    desired.set_policy(PolicyKey.of_profile(name), Policy.parse(message))


def put_host_endpoint(desired, interface, message):
    desired.set_host_endpoint(interface, HostPolicies.parse(message))


def put_workload(desired, interface, **fields):
    message = pb.WorkloadEndpoint(name=interface, **fields)
    id = WorkloadID("test", interface, "eth0")
    desired.set_workload(Workload.parse(id, message, desired.settings.interface_prefixes))


def set_members(desired, name, *members):
    desired.set_ip_set(name, members, has_ports=name.startswith("ports"))


def change_members(desired, name, added=(), removed=()):
    desired.change_ip_set(name, added, removed)


def tier(ingress=(), egress=(), default="Deny", name="default"):
    return pb.TierInfo(
        name=name,
        ingress_policies=map(policy_id, ingress),
        egress_policies=map(policy_id, egress),
        default_action=default,
    )


def allow_everything(desired):
    """Makes the profile "open"."""
    put_profile(desired, "open", pb.Profile(inbound_rules=[rule()], outbound_rules=[rule()]))


def addresses(number):
    return f"10.0.{number >> 8}.{number & 255}", f"fd00::{number:x}"


def set_workload(desired, number, *tiers, **fields):
    """On the interface cali<number>, with `addresses(number)`."""
    four, six = addresses(number)
    defaults = {"state": "active", "ipv4_nets": [four], "ipv6_nets": [six], "profile_ids": ["open"]}
    put_workload(desired, f"cali{number}", tiers=tiers, **defaults | fields)
