"""Finds valid policies that probably do not do what their author meant.

The files may be only a part of a cluster, so each check keeps quiet where the rest could
explain what it sees.
"""

from collections.abc import Iterable

from ripstop.analysis.warnings import default_deny, hosts, selectors, services, shadowing, typos
from ripstop.analysis.warnings.context import CheckContext
from ripstop.analysis.warnings.findings import Finding
from ripstop.policy.base import Object
from ripstop.policy.cluster import Cluster
from ripstop.policy.policies import Policy, Profile

_CHECKS = (
    selectors.matching_nothing,
    shadowing.unreachable_rules,
    default_deny.closing_everything,
    default_deny.cutting_off_dns,
    typos.split_peers,
    typos.unused_rules,
    typos.port_names,
    services.service_ports,
    services.cluster_ips,
    selectors.ignored_domains,
    selectors.allowed_sets,
    hosts.denied_failsafes,
    hosts.lock_outs,
)


def find_warnings(cluster: Cluster, *, is_partial: bool = False) -> list[Finding]:
    """With `is_partial`, more is deployed than could be read."""
    context = CheckContext(cluster, is_partial)
    return sorted({finding for check in _CHECKS for finding in check(context)})


def find_typos(objects: Iterable[Object]) -> list[Finding]:
    """The rules that match nothing, whatever else the cluster has."""
    context = CheckContext(Cluster(each for each in objects if isinstance(each, Policy | Profile)))
    return sorted({*typos.unused_rules(context), *typos.port_names(context)})
