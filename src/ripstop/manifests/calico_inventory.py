"""Calico's endpoints, sets and pools, and Ripstop's own Attachment and Tunnel."""

import re

from ripstop.manifests import values
from ripstop.manifests.calico_rules import selector
from ripstop.manifests.fields import Field
from ripstop.manifests.problems import quoted
from ripstop.plumbing.sharing import shared
from ripstop.policy.base import Key
from ripstop.policy.inventory import (
    ALL_INTERFACES,
    Attachment,
    HostEndpoint,
    IPPool,
    Nat,
    NetworkSet,
    PublishedPort,
    StagedHostEndpoint,
    Tunnel,
    Workload,
)
from ripstop.policy.network import MAX_PORT, Address, NamedPort
from ripstop.policy.selector import ALL

HOST_LABEL = "ripstop/host"
ID = "ripstop/id"
LOOPBACK = "ripstop/loopback"
NAMES = "ripstop/names"
RUNTIME = "ripstop/runtime"
_NAME = re.compile(r"[\w.-]{1,253}", re.ASCII)
_TUNNEL_MODES = ("Never", "Always", "CrossSubnet")
_POOL_USES = ("Workload", "Tunnel", "LoadBalancer")
_BLOCK_SIZES = {4: (20, 26, 32), 6: (116, 122, 128)}


def workload_endpoint(key: Key, document: Field) -> Workload:
    spec = document["spec"].only(
        *("node", "interfaceName", "ipNetworks", "profiles", "ports", "mac", "ipNATs"),
        *("serviceAccountName", "allowSpoofedSourcePrefixes", "orchestrator", "qosControls"),
        *("workload", "pod", "containerID", "endpoint", "ipv4Gateway", "ipv6Gateway"),
    )
    if spec["qosControls"].mapping():
        spec["qosControls"].unsupported("limits on bandwidth and connections")
    for name in ("workload", "pod", "containerID", "endpoint", "ipv4Gateway", "ipv6Gateway"):
        spec[name].text()
    addresses = values.addresses(spec["ipNetworks"].items())
    nats = (_nat(item, addresses) for item in spec["ipNATs"].items())
    ports, published = _ports(spec["ports"], "hostPort", "hostIP")
    return Workload(
        key,
        values.labels(document["metadata"]["labels"]),
        addresses,
        ports,
        values.profiles(spec["profiles"]),
        service_account=values.name(spec["serviceAccountName"]),
        orchestrator=values.name(spec["orchestrator"]),
        node=shared(values.name(spec["node"])),
        interface_name=values.interface(spec["interfaceName"]),
        mac=values.mac(spec["mac"]),
        nats=tuple(filter(None, nats)),
        allowed_source_prefixes=values.networks(spec["allowSpoofedSourcePrefixes"]),
        published=published,
        is_container=bool(document["metadata"]["annotations"][RUNTIME].text()),
        names=names(document["metadata"]["annotations"][NAMES]),
        origin=document.origin,
    )


def names(field: Field) -> tuple[str, ...]:
    found = [name.strip().lower() for name in field.text().split(",") if name.strip()]
    for name in found:
        if not _NAME.fullmatch(name):
            field.error(f"{quoted(name)} is not a name", "use letters, digits and '-_.'")
    return tuple(dict.fromkeys(found))


def _nat(field: Field, own: tuple[Address, ...]) -> Nat | None:
    field.only("internalIP", "externalIP")
    internal = values.address(field["internalIP"].required("10.0.0.1"))
    external = values.address(field["externalIP"].required("192.0.2.1"))
    if internal is None or external is None:
        return None
    if internal not in own:
        field["internalIP"].error(f"{internal} is not this endpoint's", "add it to ipNetworks")
    if internal.version != external.version:
        field.error("mixes IPv4 and IPv6", "use two addresses of one family")
    return Nat(internal, external)


def _ports(field: Field, *also: str) -> tuple[tuple[NamedPort, ...], tuple[PublishedPort, ...]]:
    ports = []
    published: dict[int, dict[PublishedPort, None]] = {}
    for item in field.items():
        item.only("name", "protocol", "port", *also)
        host_port = item["hostPort"].integer(0, MAX_PORT)
        if not item["hostPort"] or host_port == 0:
            item["name"].required("http")
        protocol = values.port_protocol(item["protocol"].required("TCP"))
        number = values.port(item["port"].required("80"))
        if name := values.name(item["name"]):
            ports.append(NamedPort(name, protocol, number))
        address = values.address(item["hostIP"]) if item["hostIP"].text() else None
        if host_port:
            new = PublishedPort(protocol, address, host_port, number)
            same_port = published.setdefault(host_port, {})
            if any(new.clashes_with(other) and other.port != number for other in same_port):
                item["hostPort"].error(f"{host_port} is published twice", "use another host port")
            same_port[new] = None
    return shared(tuple(ports)), tuple(each for group in published.values() for each in group)


def attachment(key: Key, document: Field) -> Attachment:
    spec = document["spec"].only("node", "interfaceName", "mac", "addresses")
    return Attachment(
        key,
        values.name(spec["node"].required("host-1")),
        values.interface(spec["interfaceName"].required("cali0")),
        values.mac(spec["mac"]),
        values.addresses(spec["addresses"].items()),
        names(document["metadata"]["annotations"][NAMES]),
        origin=document.origin,
    )


def tunnel(key: Key, document: Field) -> Tunnel:
    addresses = document["spec"].only("addresses")["addresses"]
    return Tunnel(key, values.addresses(addresses.items()), origin=document.origin)


def host_endpoint(key: Key, document: Field) -> HostEndpoint:
    spec = document["spec"].only("node", "interfaceName", "expectedIPs", "profiles", "ports")
    interface = spec["interfaceName"]
    if not interface.text() and not spec["expectedIPs"].items():
        spec.error("names no interface", "give interfaceName, expectedIPs or both")
    ports, _ = _ports(spec["ports"])
    loopback = document["metadata"]["annotations"][LOOPBACK]
    if loopback.text() not in ("", "open"):
        loopback.error("can only be open", "remove it to police loopback too")
    labels = values.labels(document["metadata"]["labels"])
    open_loopback = bool(loopback.text()) and interface.text() == ALL_INTERFACES
    return HostEndpoint(
        key,
        labels,
        values.addresses(spec["expectedIPs"].items()),
        ports,
        values.profiles(spec["profiles"]),
        values.name(spec["node"].required("host-1")),
        ALL_INTERFACES if interface.text() == ALL_INTERFACES else values.host_interface(interface),
        open_loopback=open_loopback,
        # The two together tell the endpoints of `up` and `join`, also once copied into files.
        generated=open_loopback and HOST_LABEL in labels,
        origin=document.origin,
    )


def staged_host_endpoint(key: Key, document: Field) -> StagedHostEndpoint:
    return StagedHostEndpoint(key, host_endpoint(key, document), origin=document.origin)


def network_set(key: Key, document: Field) -> NetworkSet:
    spec = document["spec"].only("nets", "allowedEgressDomains")
    return NetworkSet(
        key,
        values.labels(document["metadata"]["labels"]),
        values.networks(spec["nets"]),
        values.domains(spec["allowedEgressDomains"]),
        origin=document.origin,
    )


def pool(key: Key, document: Field) -> IPPool | None:
    spec = document["spec"].only(
        *("cidr", "blockSize", "vxlanMode", "ipipMode", "natOutgoing", "disabled"),
        *("nodeSelector", "namespaceSelector", "allowedUses", "assignmentMode"),
        "disableBGPExport",
    )
    spec["disableBGPExport"].boolean()
    cidr = values.network(spec["cidr"].required("10.64.0.0/16"))
    if cidr is None:
        return None
    smallest, usual, largest = _BLOCK_SIZES[cidr.version]
    is_unset = spec["blockSize"].scalar() == "0"
    uses = tuple(item.word(_POOL_USES, "") for item in spec["allowedUses"].items())
    result = IPPool(
        key,
        cidr,
        usual if is_unset else spec["blockSize"].integer(smallest, largest) or usual,
        vxlan_mode=spec["vxlanMode"].word(_TUNNEL_MODES, "Never"),
        ipip_mode=spec["ipipMode"].word(_TUNNEL_MODES, "Never"),
        nat_outgoing=spec["natOutgoing"].boolean(),
        disabled=spec["disabled"].boolean(),
        automatic=spec["assignmentMode"].choice({"Automatic": True, "Manual": False}, True),
        node_selector=selector(spec["nodeSelector"]) or ALL,
        namespace_selector=selector(spec["namespaceSelector"]) or ALL,
        allowed_uses=uses or ("Workload", "Tunnel"),
        origin=document.origin,
    )
    if cidr.prefixlen > result.block_size and not result.disabled:
        cure = f"use a larger CIDR, or blockSize: {cidr.prefixlen}"
        spec["cidr"].error(f"{cidr} is smaller than one /{result.block_size} block", cure)
    if "Never" not in (result.vxlan_mode, result.ipip_mode):
        spec["ipipMode"].error("cannot be joined with vxlanMode", "set one of the two to Never")
    return result
