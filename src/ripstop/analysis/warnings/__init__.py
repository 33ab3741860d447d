"""Finds valid policies that probably do not do what their author meant.

The files may be only a part of a cluster, so each search keeps quiet where the rest could
explain what it sees.
"""

from ripstop.analysis.warnings import closure, domains, hosts, reachability, selectors, spelling
from ripstop.analysis.warnings.context import CheckContext
from ripstop.analysis.warnings.findings import Finding
from ripstop.policy.cluster import Cluster

_SEARCHES = (
    selectors.matching_nothing,
    reachability.unreachable_rules,
    closure.closing_everything,
    closure.cutting_off_dns,
    spelling.split_peers,
    spelling.unused_rules,
    spelling.port_names,
    domains.not_counted,
    hosts.denied_failsafes,
    hosts.lock_outs,
)


def find_warnings(cluster: Cluster) -> list[Finding]:
    context = CheckContext(cluster)
    return sorted({finding for search in _SEARCHES for finding in search(context)})
