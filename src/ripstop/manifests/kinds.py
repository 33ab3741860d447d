"""The kinds that Ripstop reads, and what becomes of the others."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ripstop.manifests import (
    bans,
    calico_inventory,
    calico_policies,
    cilium_policies,
    kubernetes_inventory,
    operators,
    rule_extensions,
)
from ripstop.manifests.fields import Field
from ripstop.manifests.kubernetes_policies import cluster_policy, network_policy
from ripstop.manifests.policy_tests import policy_test
from ripstop.manifests.problems import quoted
from ripstop.policy.base import Key, Object
from ripstop.policy.spelling import closest, did_you_mean


class Kind(NamedTuple):
    name: str
    """As in a `Key`."""
    api_versions: tuple[str, ...]
    read: Callable[[Key, Field], Object | None]
    namespaced: bool
    strict: bool
    """An unknown field is an error."""
    short_names: tuple[str, ...]

    @property
    def written(self) -> str:
        """As in a document."""
        return "NetworkPolicy" if self.name == "KubernetesNetworkPolicy" else self.name


def _family(*api_versions: str, strict: bool) -> Callable[..., Kind]:
    def kind(
        name: str, read: Callable[[Key, Field], Object | None], *short: str, namespaced: bool = True
    ) -> Kind:
        return Kind(name, api_versions, read, namespaced, strict, short)

    return kind


_CALICO = "projectcalico.org/v3", "crd.projectcalico.org/v1"
_calico = _family(*_CALICO, strict=True)
_calico_rules = _family(*_CALICO, rule_extensions.API_VERSION, strict=True)
_networking = _family("networking.k8s.io/v1", "extensions/v1beta1", strict=True)
_admin = _family("policy.networking.k8s.io/v1alpha1", strict=True)
_cluster = _family("policy.networking.k8s.io/v1alpha2", strict=True)
_cilium = _family("cilium.io/v2", strict=True)
_ripstop = _family("ripstop/v1", strict=True)
_core = _family("v1", strict=False)
_apps = _family("apps/v1", "apps/v1beta2", "apps/v1beta1", "extensions/v1beta1", strict=False)
_batch = _family("batch/v1", "batch/v1beta1", "batch/v2alpha1", strict=False)
_discovery = _family("discovery.k8s.io/v1", "discovery.k8s.io/v1beta1", strict=False)
_openshift = _family("apps.openshift.io/v1", "v1", strict=False)
_argo = _family("argoproj.io/v1alpha1", strict=False)
_monitoring = _family("monitoring.coreos.com/v1", "monitoring.coreos.com/v1alpha1", strict=False)
_postgres = _family("postgresql.cnpg.io/v1", strict=False)
_workload = kubernetes_inventory.workload

KINDS = {
    kind.name: kind
    for kind in (
        _calico_rules("NetworkPolicy", calico_policies.policy, "np", "cnp", "caliconetworkpolicy"),
        _calico_rules("GlobalNetworkPolicy", calico_policies.policy, "gnp", namespaced=False),
        _calico_rules("StagedNetworkPolicy", calico_policies.policy, "snp"),
        _calico_rules(
            "StagedGlobalNetworkPolicy", calico_policies.policy, "sgnp", namespaced=False
        ),
        _calico("StagedKubernetesNetworkPolicy", network_policy, "sknp"),
        _calico("Tier", calico_policies.tier, namespaced=False),
        _calico_rules("Profile", calico_policies.profile, "pro", namespaced=False),
        _calico("NetworkSet", calico_inventory.network_set, "netset"),
        _calico("GlobalNetworkSet", calico_inventory.network_set, "gns", namespaced=False),
        _calico("HostEndpoint", calico_inventory.host_endpoint, "hep", namespaced=False),
        _calico("WorkloadEndpoint", calico_inventory.workload_endpoint, "wep"),
        _calico("IPPool", calico_inventory.pool, "ipp", "pool", namespaced=False),
        _networking("KubernetesNetworkPolicy", network_policy, "netpol", "knp"),
        _admin("AdminNetworkPolicy", cluster_policy, "anp", namespaced=False),
        _admin("BaselineAdminNetworkPolicy", cluster_policy, "banp", namespaced=False),
        _cluster("ClusterNetworkPolicy", cluster_policy, "cnp", namespaced=False),
        _cilium("CiliumNetworkPolicy", cilium_policies.policy),
        _cilium("CiliumClusterwideNetworkPolicy", cilium_policies.policy, "ccnp", namespaced=False),
        _ripstop("Attachment", calico_inventory.attachment),
        _ripstop("Tunnel", calico_inventory.tunnel, namespaced=False),
        _ripstop("StagedHostEndpoint", calico_inventory.staged_host_endpoint, namespaced=False),
        _ripstop("PolicyTest", policy_test, namespaced=False),
        _ripstop("Ban", bans.ban, namespaced=False),
        _ripstop("BlockList", bans.block_list, namespaced=False),
        _core("Namespace", kubernetes_inventory.namespace, "ns", namespaced=False),
        _core("Node", kubernetes_inventory.node, "no", namespaced=False),
        _core("ServiceAccount", kubernetes_inventory.service_account, "sa"),
        _core("Service", kubernetes_inventory.service, "svc"),
        _core("Endpoints", kubernetes_inventory.endpoints, "ep"),
        _discovery("EndpointSlice", kubernetes_inventory.endpoint_slice),
        _core("Pod", _workload, "po"),
        _core("ReplicationController", _workload, "rc"),
        _apps("Deployment", _workload, "deploy"),
        _apps("StatefulSet", _workload, "sts"),
        _apps("DaemonSet", _workload, "ds"),
        _apps("ReplicaSet", _workload, "rs"),
        _batch("Job", _workload),
        _batch("CronJob", _workload, "cj"),
        _openshift("DeploymentConfig", _workload, "dc"),
        _argo("Rollout", _workload, "ro"),
        _monitoring("Prometheus", operators.monitoring),
        _monitoring("PrometheusAgent", operators.monitoring),
        _monitoring("Alertmanager", operators.monitoring),
        _monitoring("ThanosRuler", operators.monitoring),
        _postgres("Cluster", operators.postgres),
    )
}

_BY_TYPE = {(v, kind.written.lower()): kind for kind in KINDS.values() for v in kind.api_versions}
_OPERATORS = {"argoproj.io", "monitoring.coreos.com", "postgresql.cnpg.io"}
_OUR_GROUPS = {version.rpartition("/")[0] for version, _ in _BY_TYPE} - _OPERATORS
_CALICO_V1 = ("policy", "profile", "hostendpoint", "workloadendpoint", "ippool", "tier")
_FILTERS_TRAFFIC = re.compile(
    r"(network(security)?policy|/authorizationpolicy|policy\.linkerd\.io/server(authorization)?"
    r"|/egressfirewall|/ingressnodefirewall|trafficpermission|/serviceintentions"
    r"|/securitygrouppolicy|projectcalico\.org/\w*policy)$"
)


def find_kinds(text: str) -> tuple[Kind, ...]:
    """By name, plural or short name, in any letter case. Raises `ValueError`."""
    word, _, group = text.strip().lower().partition(".")
    found = tuple(
        kind
        for kind in KINDS.values()
        if word in _names(kind) and any(v.startswith(group) for v in kind.api_versions)
    )
    if not found:
        hint = did_you_mean(word, KINDS) or f"the kinds are {', '.join(KINDS)}"
        raise ValueError(f"{quoted(text)} is not a kind; {hint}")
    return found


def _names(kind: Kind) -> set[str]:
    names = {kind.name.lower(), kind.written.lower(), *kind.short_names}
    return names | {re.sub(r"y$", "ie", name) + "s" for name in names}


def identify(document: Field) -> Kind | None:
    """None for a kind that is not read. If it might filter traffic, that is a problem too."""
    document.fold_case("apiVersion", "kind", "metadata", "spec", "status")
    version_field = document["apiVersion"].required("networking.k8s.io/v1")
    kind_field = document["kind"].required("NetworkPolicy")
    version, name = version_field.text().strip().lower(), kind_field.text().strip()
    if not version or not name:
        return None
    if kind := _known(version, name.lower()):
        version_field.normalize(version if version in kind.api_versions else kind.api_versions[0])
        kind_field.normalize(kind.written)
        return kind
    group = version.rpartition("/")[0]
    if group.endswith("projectcalico.org") and name == "Node":
        return None
    namesakes = [kind for kind in KINDS.values() if kind.written.lower() == name.lower()]
    versions = " or ".join(kind.api_versions[0] for kind in namesakes)
    is_ours = group in _OUR_GROUPS or bool(closest(group, _OUR_GROUPS, cutoff=0.9))
    if version == "v1" and name.lower() in _CALICO_V1:
        kind_field.error(f"{name} in v1 is Calico's old format", "run calicoctl convert on it")
    elif is_ours and name.lower().endswith("list"):
        document["items"].required("[]").items()
    elif is_ours and namesakes:
        version_field.error(f"there is no {name} in {quoted(version)}", f"use {versions}")
    elif is_ours and (meant := closest(name, (k.written for k in KINDS.values()), cutoff=0.85)):
        kind_field.error(f"{quoted(name)} is not a kind", f"did you mean {meant}?")
    elif filters_traffic(version, name):
        kind_field.unsupported(f"the kind {name} of {version}")
    elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", name) or (is_ours and _is_short_name(name)):
        kind_field.error(f"{quoted(name)} is not a kind", "write its whole name, such as Pod")
    return None


def filters_traffic(api_version: str, kind: str) -> bool:
    return bool(_FILTERS_TRAFFIC.search(f"{api_version.rpartition('/')[0]}/{kind}".lower()))


def _known(version: str, name: str) -> Kind | None:
    """A workload is only read for its labels, so a Pod in apps/v1 does no harm."""
    if kind := _BY_TYPE.get((version, name)):
        return kind
    usual = ("v1", "apps/v1", "batch/v1")
    candidates = (_BY_TYPE.get((other, name)) for other in usual if version in usual)
    return next(filter(None, candidates), None)


def _is_short_name(name: str) -> bool:
    return any(name.lower() in _names(kind) for kind in KINDS.values())
