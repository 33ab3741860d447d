"""What Ripstop reads from an API server."""

from dataclasses import dataclass
from typing import Any

from ripstop.manifests import KINDS
from ripstop.policy.base import Key

Json = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    kind: str
    """As in a `Key`."""
    api_version: str
    plural: str
    custom: bool = False
    """It exists only while its CustomResourceDefinition does."""
    gates_pods: bool = False
    """It decides what a pod may do, so it must be known before the pods made after it."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def path(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}/{self.plural}"

    def path_in(self, namespace: str) -> str:
        return f"{self.path.rpartition('/')[0]}/namespaces/{namespace}/{self.plural}"

    @property
    def header(self) -> Json:
        """The items of a list come without it."""
        return {"apiVersion": self.api_version, "kind": KINDS[self.kind].written}

    def key_of(self, item: Json) -> Key:
        return Key(self.kind, item["metadata"].get("namespace", ""), item["metadata"]["name"])


def _custom(api_version: str, *kinds: str) -> list[Resource]:
    return [
        Resource(
            kind,
            api_version,
            kind.lower().replace("policy", "policie") + "s",
            custom=True,
            gates_pods=not kind.startswith("Staged"),
        )
        for kind in kinds
    ]


_CALICO_KINDS = (
    *("NetworkPolicy", "GlobalNetworkPolicy", "Tier", "NetworkSet", "GlobalNetworkSet"),
    *("StagedNetworkPolicy", "StagedGlobalNetworkPolicy", "StagedKubernetesNetworkPolicy"),
    "HostEndpoint",
)
_ADMIN = "policy.networking.k8s.io"

DEFINITIONS = Resource(
    "CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions"
)
NODES = Resource("Node", "v1", "nodes")
SERVICES = Resource("Service", "v1", "services")
PODS = Resource("Pod", "v1", "pods")
# Where two resources hold an object of one kind and name, the earlier counts.
RESOURCES = (
    Resource("Namespace", "v1", "namespaces", gates_pods=True),
    Resource("ServiceAccount", "v1", "serviceaccounts", gates_pods=True),
    NODES,
    SERVICES,
    Resource("EndpointSlice", "discovery.k8s.io/v1", "endpointslices"),
    PODS,
    Resource("KubernetesNetworkPolicy", "networking.k8s.io/v1", "networkpolicies", gates_pods=True),
    *_custom(f"{_ADMIN}/v1alpha1", "AdminNetworkPolicy", "BaselineAdminNetworkPolicy"),
    *_custom(f"{_ADMIN}/v1alpha2", "ClusterNetworkPolicy"),
    *_custom("projectcalico.org/v3", *_CALICO_KINDS),
    *_custom("crd.projectcalico.org/v1", *_CALICO_KINDS),
)
