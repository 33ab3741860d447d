"""What hosts store for themselves: their workloads' endpoints, and their tunnel addresses."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ripstop.calc.endpoints import workload_fingerprint
from ripstop.controller.catalog import Catalog, ObjectChanges, Parsed, key_message
from ripstop.controller.ipam.allocator import Allocator
from ripstop.controller.ipam.reservations import Reservations
from ripstop.controller.ipam.state import addresses_of
from ripstop.controller.pod_annotations import with_pod_annotations
from ripstop.controller.replica import Transaction
from ripstop.manifests import Document, ManifestError
from ripstop.manifests.calico_inventory import RUNTIME
from ripstop.messages import hosts_pb2 as pb
from ripstop.messages.reservations import PENDING, unique_name
from ripstop.policy.base import Key
from ripstop.policy.entities import tunnel_key
from ripstop.policy.inventory import WORKLOAD_KINDS, Attachment, Workload
from ripstop.policy.network import Address, host_network
from ripstop.policy.profiles import namespace_profile
from ripstop.protocols.errors import NotYet, Refused

_ID = "ripstop/id"


def owner_for(node: str) -> str:
    return f"host:{node}"


class Claims:
    """A claim is a WorkloadEndpoint, or for a pod an Attachment, that its host owns.

    A pending claim is an Attachment of no workload, so no selector matches its addresses. The next
    claim on its interface takes them over.
    """

    def __init__(self, catalog: Catalog, allocator: Allocator, reservations: Reservations) -> None:
        self._reservations = reservations
        self._catalog = catalog
        self._allocator = allocator
        self._by_node: dict[str, dict[Key, Workload | Attachment]] = {}
        self._nodes: dict[Key, str] = {}
        self._touched: set[str] = set()
        catalog.add_listener(self._on_objects)

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        for key, item in changes.items():
            if key in self._nodes:
                self._touched.add(self._nodes[key])
                del self._by_node[self._nodes.pop(key)][key]
            if isinstance(item, Workload | Attachment) and item.interface_name:
                record = self._catalog.record(key)
                if record and record.owner == owner_for(item.node):
                    self._touched.add(item.node)
                    self._nodes[key] = item.node
                    self._by_node.setdefault(item.node, {})[key] = item

    def take_touched(self) -> set[str]:
        """The hosts with a claim that was written or released since the last call."""
        touched, self._touched = self._touched, set()
        return touched

    def of(self, node: str) -> list[pb.Claim]:
        return [self._describe(item) for item in self._by_node.get(node, {}).values()]

    def claim(self, txn: Transaction, request: pb.ClaimRequest) -> pb.Claim:
        node, workload = request.node, request.workload
        earlier = self._on_interface(node, request.interface)
        addresses: Sequence[Address] = earlier.addresses if earlier else ()
        if PENDING in workload.annotations:
            key = self._pending_key(request, earlier)
        elif workload.declared:
            key = self._attachment_key(node, workload)
            workload = with_pod_annotations(self._catalog, workload)
        elif earlier and PENDING in self._describe(earlier).request.workload.annotations:
            if earlier.key.namespace != workload.namespace:
                self._allocator.require_served(node, workload, addresses)
            self._catalog.delete(txn, earlier.key)
            self._reservations.end_former(txn, request)
            key, earlier = self._free_key(request), None
        else:
            key = earlier.key if earlier else self._free_key(request)
        if earlier and (earlier.key != key or key.namespace != workload.namespace):
            raise Refused(f"{workload.id} is already attached as {earlier.key}; detach it first")
        if not addresses or not set(workload.addresses) <= set(map(str, addresses)):
            own = self._reservations.addresses_for(request)
            addresses = self._allocator.allocate(txn, node, workload, key, own)
        if request.is_running:
            addresses = [each for each in addresses if str(each) in request.workload.addresses]
        parsed = _parse(_manifest(key, request, addresses))
        assert isinstance(parsed.object, Workload | Attachment)
        self._require_free_ports(parsed.object)
        self._catalog.put(txn, parsed, owner_for(node))
        if request.reserve and self._reservations.lacks_spare(request):
            if spare := self._allocator.spare(txn, node, addresses):
                self._reservations.reserve(txn, parsed.text, spare, is_spare=True)
            self._reservations.trim(txn, node, request.in_use)
        return _claim(parsed.object, parsed.text, txn.revision)

    def release(self, txn: Transaction, request: pb.ReleaseRequest) -> None:
        node = request.node
        for claim in request.claims:
            item = self._on_interface(node, claim.interface)
            if item and self._describe(item).revision <= claim.revision:
                record = self._catalog.record(item.key)
                self._catalog.delete(txn, item.key)
                may_return = isinstance(item, Workload) and workload_fingerprint(item)
                if record and request.reserve and may_return:
                    self._reservations.reserve(txn, record.document, item.addresses, is_spare=False)
        self._reservations.trim(txn, node, request.in_use)

    def give_up_reservation(
        self, txn: Transaction, node: str, addresses: Iterable[Address], in_use: Collection[str]
    ) -> None:
        self._reservations.give_up_one(txn, node, addresses, in_use)

    def claim_tunnel(self, txn: Transaction, node: str, versions: Iterable[int]) -> None:
        key = tunnel_key(node)
        held = addresses_of(self._catalog.objects.get(key))
        chosen = (self._allocator.tunnel_address(txn, node, v, held) for v in sorted(set(versions)))
        addresses = tuple(filter(None, chosen))
        if addresses == held:
            return
        if not addresses:
            self._catalog.delete(txn, key)
            return
        spec = {"addresses": list(map(str, addresses))}
        manifest = {
            "apiVersion": "ripstop/v1",
            "kind": key.kind,
            "metadata": {"name": node},
            "spec": spec,
        }
        self._catalog.put(txn, _parse(manifest), owner_for(node))

    def _on_interface(self, node: str, interface: str) -> Workload | Attachment | None:
        items = self._by_node.get(node, {}).values()
        return next((item for item in items if item.interface_name == interface), None)

    def _describe(self, item: Workload | Attachment) -> pb.Claim:
        record = self._catalog.record(item.key)
        assert record
        return _claim(item, record.document, record.revision)

    def _attachment_key(self, node: str, workload: pb.WorkloadSpec) -> Key:
        key = Key("Pod", workload.namespace, workload.name)
        pod = self._catalog.objects.get(key)
        if not isinstance(pod, Workload) or pod.node != node or pod.finished:
            raise NotYet(f"the controller knows of no running {key} that is scheduled on {node}")
        if pod.host_network:
            raise Refused(f"{key} uses its host's network, and gets no address")
        # An Attachment would also move these, which are not this host's to move.
        if clashes := self._with_same_name(key) - {key, key._replace(kind="Attachment")}:
            raise Refused(f"{min(clashes)} has the same name as this pod; rename one of them")
        return key._replace(kind="Attachment")

    def _pending_key(self, request: pb.ClaimRequest, earlier: Workload | Attachment | None) -> Key:
        """The host does not choose the name, or it could attach another's future workload."""
        name = unique_name("pending", request.node, request.interface)
        key = Key("Attachment", request.workload.namespace, name)
        if not earlier and self._with_same_name(key):
            raise NotYet(f"the name {key.path} is taken")
        return key

    def _free_key(self, request: pb.ClaimRequest) -> Key:
        """Names are the cluster's, but a runtime keeps them apart only on its own host."""
        key = Key("WorkloadEndpoint", request.workload.namespace, request.workload.name)
        other = key._replace(name=unique_name(key.name, request.node, request.interface))
        for candidate in (key, other):
            if not self._with_same_name(candidate):
                return candidate
        raise Refused(f"the name {key.path} is taken; choose another")

    def _with_same_name(self, key: Key) -> set[Key]:
        keys = (key._replace(kind=kind) for kind in (*WORKLOAD_KINDS, "Attachment"))
        return set(filter(self._catalog.objects.__contains__, keys))

    def _require_free_ports(self, new: Workload | Attachment) -> None:
        if not isinstance(new, Workload) or not new.published:
            return
        for other in self._by_node.get(new.node, {}).values():
            if not isinstance(other, Workload) or other.key == new.key:
                continue
            for mine in new.published:
                for theirs in other.published:
                    if mine.clashes_with(theirs):
                        raise Refused(
                            f"port {mine.host_port} of {new.node} is already published by "
                            f"{other.key.path}; choose another"
                        )


def _claim(item: Workload | Attachment, document: str, revision: int) -> pb.Claim:
    body = json.loads(document)["body"]
    annotations = dict(body["metadata"].get("annotations") or {})
    workload = pb.WorkloadSpec(
        id=annotations.pop(_ID, ""),
        runtime=annotations.pop(RUNTIME, ""),
        namespace=item.key.namespace,
        name=item.key.name,
        declared=isinstance(item, Attachment),
        labels=body["metadata"].get("labels"),
        ports=map(_port_message, body["spec"].get("ports") or ()),
        addresses=map(str, item.addresses),
        annotations=annotations,
    )
    return pb.Claim(
        key=key_message(item.key),
        id=workload.id,
        runtime=workload.runtime,
        interface=item.interface_name,
        addresses=map(str, item.addresses),
        revision=revision,
        request=pb.ClaimRequest(interface=item.interface_name, mac=item.mac, workload=workload),
    )


def _port_message(port: dict[str, Any]) -> pb.Port:
    return pb.Port(
        name=port.get("name", ""),
        protocol=port["protocol"].lower(),
        port=port["port"],
        host_port=port.get("hostPort", 0),
        host_address=port.get("hostIP", ""),
    )


def _parse(manifest: dict[str, Any]) -> Parsed:
    try:
        return Parsed.from_document(Document.from_dict(manifest, "(attached)"))
    except ManifestError as error:
        # The manifest is ours, so its place would tell the caller nothing.
        lines = (str(problem).removeprefix(f"{problem.origin}: ") for problem in error.problems)
        raise Refused("\n".join(lines)) from error


def _manifest(key: Key, request: pb.ClaimRequest, addresses: Sequence[Address]) -> dict[str, Any]:
    workload = request.workload
    metadata = {
        "name": key.name,
        "namespace": key.namespace,
        "annotations": {**workload.annotations, _ID: workload.id, RUNTIME: workload.runtime},
    }
    spec: dict[str, Any] = {
        "node": request.node,
        "interfaceName": request.interface,
        "mac": request.mac,
    }
    if workload.declared:
        spec["addresses"] = list(map(str, addresses))
        return {"apiVersion": "ripstop/v1", "kind": key.kind, "metadata": metadata, "spec": spec}
    spec |= {
        "orchestrator": workload.runtime,
        "ipNetworks": [str(host_network(address)) for address in addresses],
        "profiles": [namespace_profile(key.namespace)],
        "ports": [_port(port) for port in workload.ports],
    }
    metadata["labels"] = dict(sorted(workload.labels.items()))
    return {
        "apiVersion": "projectcalico.org/v3",
        "kind": key.kind,
        "metadata": metadata,
        "spec": spec,
    }


def _port(port: pb.Port) -> dict[str, Any]:
    optional = {"name": port.name, "hostPort": port.host_port, "hostIP": port.host_address}
    given = {field: value for field, value in optional.items() if value}
    return {"protocol": port.protocol.upper(), "port": port.port, **given}
