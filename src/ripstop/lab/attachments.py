"""The documents that tell a lab's controller where the workloads are."""

from collections.abc import Sequence

from ripstop.kernel.veth import interface_name
from ripstop.lab.topology import WorkloadPlan
from ripstop.manifests import Document
from ripstop.messages.names import NAMES_ANNOTATION
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End
from ripstop.policy.inventory import Attachment, IPPool, Workload

WORKLOAD_MAC = "02:00:00:00:01:01"
REPLICA_SUFFIX = ".replica"

_ABSENT_NODE = "not-in-the-lab"


def placed_documents(
    documents: Sequence[Document], cluster: Cluster, workloads: Sequence[WorkloadPlan], named: bool
) -> list[Document]:
    """The documents, with the lab's own Attachments in place of any that they had.

    Pools are left out, since their overlay and NAT would be at odds with the lab's own routes.
    If `named`, each workload gets a name, without which it could not ask its host's resolver.
    """
    ends = {end.entity.key: end for end in cluster.workloads.values() if end.entity}
    plans = {workload.name: workload for workload in workloads}
    placed = []
    for document in documents:
        end = ends.get(document.key)
        if isinstance(document.object, Attachment | IPPool):
            continue
        if not isinstance(document.object, Workload) or end is None:
            placed.append(document)
            continue
        # An Attachment would place every kind of workload with that name on one interface.
        if end.name != document.key.path:
            document = _renamed(document, f".{document.key.kind.lower()}")
        placed += _attached(document, plans.get(end.name) or _absent(end), named)
        if replica := plans.get(end.name + REPLICA_SUFFIX):
            placed += _attached(_renamed(document, REPLICA_SUFFIX), replica, named)
    return placed


def _absent(end: End) -> WorkloadPlan:
    """A workload that the lab does not build keeps its addresses, on a host that never comes."""
    interface = interface_name(*end.name.split("/", 1))
    return WorkloadPlan(end.name, _ABSENT_NODE, interface, WORKLOAD_MAC, end.addresses)


def _renamed(document: Document, suffix: str) -> Document:
    metadata = {**document.body["metadata"], "name": document.key.name + suffix}
    return Document.from_dict({**document.body, "metadata": metadata})


def _attached(workload: Document, plan: WorkloadPlan, named: bool) -> list[Document]:
    names = {"annotations": {NAMES_ANNOTATION: "in-the-lab"}} if named else {}
    attachment = {
        "apiVersion": "ripstop/v1",
        "kind": "Attachment",
        "metadata": {"namespace": workload.key.namespace, "name": workload.key.name, **names},
        "spec": {
            "node": plan.host,
            "interfaceName": plan.interface,
            "mac": plan.mac,
            "addresses": [str(address) for address in plan.addresses],
        },
    }
    return [workload, Document.from_dict(attachment)]
