"""Short ways to write dataplane messages."""

from ripstop.messages import dataplane_pb2 as pb

IN_SYNC = pb.ToDataplane(in_sync=pb.InSync())


def rule(action="allow", *, udp=None, tcp=None, **fields):
    if tcp is not None:
        fields |= {"protocol": {"name": "tcp"}, "dst_ports": [{"first": tcp, "last": tcp}]}
    if udp is not None:
        fields |= {"protocol": {"name": "udp"}, "dst_ports": [{"first": udp, "last": udp}]}
    return pb.Rule(action=action, **fields)


def policy_id(name):
    return pb.PolicyID(name=name, kind="GlobalNetworkPolicy")


def policy(name, inbound=(), outbound=(), **fields):
    body = pb.Policy(inbound_rules=inbound, outbound_rules=outbound, **fields)
    return pb.ToDataplane(policy_update={"id": policy_id(name), "policy": body})


def remove_policy(name):
    return pb.ToDataplane(policy_remove={"id": policy_id(name)})


def profile(name, inbound=(), outbound=()):
    body = pb.Profile(inbound_rules=inbound, outbound_rules=outbound)
    return pb.ToDataplane(profile_update={"id": {"name": name}, "profile": body})


OPEN_PROFILE = profile("open", [rule()], [rule()])


def tier(name="default", ingress=(), egress=(), default_action="Deny"):
    return pb.TierInfo(
        name=name,
        ingress_policies=map(policy_id, ingress),
        egress_policies=map(policy_id, egress),
        default_action=default_action,
    )


def ip_set(name, members):
    return pb.ToDataplane(ipset_update={"id": name, "members": members, "type": "NET"})


def change_ip_set(name, added=(), removed=()):
    delta = {"id": name, "added_members": added, "removed_members": removed}
    return pb.ToDataplane(ipset_delta_update=delta)


def _workload_id(name):
    return pb.WorkloadEndpointID(orchestrator_id="test", workload_id=name, endpoint_id="eth0")


def workload(name, interface, addresses=(), **fields):
    """Active, and with the profile `open`, unless the fields say otherwise."""
    defaults = {
        "state": "active",
        "profile_ids": ["open"],
        "ipv4_nets": [f"{address}/32" for address in addresses if ":" not in address],
        "ipv6_nets": [f"{address}/128" for address in addresses if ":" in address],
    }
    endpoint = pb.WorkloadEndpoint(name=interface, **defaults | fields)
    return pb.ToDataplane(workload_endpoint_update={"id": _workload_id(name), "endpoint": endpoint})


def remove_workload(name):
    return pb.ToDataplane(workload_endpoint_remove={"id": _workload_id(name)})


def host_endpoint(name, interface="", **fields):
    endpoint = pb.HostEndpoint(name=interface, **fields)
    return pb.ToDataplane(host_endpoint_update={"id": {"endpoint_id": name}, "endpoint": endpoint})


def remove_host_endpoint(name):
    return pb.ToDataplane(host_endpoint_remove={"id": {"endpoint_id": name}})
