"""The HostEndpoint that Ripstop writes for a host that has none."""

from collections.abc import Iterable, Mapping

from ripstop.manifests.calico_inventory import HOST_LABEL, LOOPBACK
from ripstop.manifests.document import Document
from ripstop.policy.inventory import ALL_INTERFACES
from ripstop.policy.profiles import DEFAULT_ALLOW

UNPROTECT = "ripstop/unprotect"
"""The annotation that names the hosts which a change is meant to leave unpoliced."""
_CALICO = "projectcalico.org/v3"


def wildcard_host_endpoint(
    name: str,
    labels: Mapping[str, str],
    addresses: Iterable[str],
    origin: str,
    *,
    staged: bool = False,
) -> Document:
    """A HostEndpoint for all interfaces but loopback, allowing all. Raises ManifestError."""
    body = {
        "apiVersion": "ripstop/v1" if staged else _CALICO,
        "kind": "StagedHostEndpoint" if staged else "HostEndpoint",
        "metadata": {
            "name": name,
            "labels": dict(sorted(labels.items())) | {HOST_LABEL: name},
            "annotations": {LOOPBACK: "open"},
        },
        "spec": {
            "node": name,
            "interfaceName": ALL_INTERFACES,
            "expectedIPs": list(addresses),
            "profiles": [DEFAULT_ALLOW],
        },
    }
    return Document.from_dict(body, origin)


def accepted(staged: Document) -> Document:
    """The HostEndpoint that a StagedHostEndpoint proposes."""
    body = {**staged.body, "apiVersion": _CALICO, "kind": "HostEndpoint"}
    return Document.from_dict(body, staged.origin.file)


def as_network_set(staged: Document) -> Document:
    """Gives the host's addresses its labels, and polices nothing."""
    body = {
        "apiVersion": _CALICO,
        "kind": "GlobalNetworkSet",
        "metadata": {
            "name": f"staged-host.{staged.key.name}",
            "labels": staged.body["metadata"].get("labels") or {},
        },
        "spec": {"nets": staged.body["spec"].get("expectedIPs") or []},
    }
    return Document.from_dict(body, staged.origin.file)
