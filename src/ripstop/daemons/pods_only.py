"""Kubernetes' policy is easily taken to protect every workload."""

from collections.abc import Sequence

from ripstop.manifests import Document
from ripstop.manifests.kinds import KINDS
from ripstop.policy.inventory import Workload
from ripstop.policy.labels import KUBERNETES


def pods_only_warning(documents: Sequence[Document]) -> str:
    """Empty unless they have Kubernetes' policy, and no pod that it could be meant for."""
    objects = [document.object for document in documents]
    if any(isinstance(each, Workload) and each.orchestrator == KUBERNETES for each in objects):
        return ""
    for document in documents:
        if any("networking.k8s.io" in api for api in KINDS[document.key.kind].api_versions):
            return (
                f"{document.origin}: {document.key} selects only Kubernetes pods; for processes, "
                "podman and YARN containers and hosts, write Calico's kinds"
            )
    return ""
