"""Refuses to open SSH to everybody by deleting the one-line rule that opened it to some.

Such a rule is often in nobody's files, so `apply --prune` would delete it in passing.
"""

from collections.abc import Iterator

from ripstop.controller.catalog import Catalog
from ripstop.controller.edits import Edit
from ripstop.controller.facts import facts_of
from ripstop.controller.nodes import Nodes
from ripstop.manifests.rule_list.restrictions import open_ssh_failsafes, restricts_ssh
from ripstop.policy.cluster import Cluster
from ripstop.policy.one_line import RULES_TIER
from ripstop.policy.policies import Policy


def reopened_ssh(catalog: Catalog, nodes: Nodes, edit: Edit) -> Iterator[str]:
    deleted = (catalog.objects.get(key) for key, new in edit.changes.items() if new is None)
    gone = [each for each in deleted if isinstance(each, Policy) and each.tier == RULES_TIER]
    if not gone or edit.is_rollback:
        return
    objects = filter(None, {**catalog.objects, **edit.objects}.values())
    failsafes = list(open_ssh_failsafes(Cluster(objects, facts=facts_of(nodes.statuses()))))
    for policy in gone:
        if any(restricts_ssh(policy, failsafe, host) for host, failsafe in failsafes):
            yield (
                f"without {policy.key}, SSH's failsafe would let everybody in; keep it in your "
                "files, first run `ripstop allow ssh`, or to close SSH use `ripstop rules delete`"
            )
