"""Cilium's selectors, entities, addresses, services and domain names, as peers."""

import re
from collections.abc import Callable
from dataclasses import replace
from ipaddress import ip_network
from typing import NamedTuple

from ripstop.manifests import values
from ripstop.manifests.fields import Field
from ripstop.manifests.kubernetes_selectors import OPERATORS, nodes
from ripstop.manifests.scoping import in_namespace
from ripstop.policy import labels
from ripstop.policy.base import Key
from ripstop.policy.labels import Labels
from ripstop.policy.network import WITHIN_A_LABEL, Network
from ripstop.policy.policies import ANYONE, Peer
from ripstop.policy.selector import NOTHING, Has, In, Selector, all_of, any_of, negate
from ripstop.policy.services import listed_backends

_NAMESPACE = "io.kubernetes.pod.namespace"
_NAMESPACE_LABELS = "io.cilium.k8s.namespace.labels."
_CLUSTER = "io.cilium.k8s.policy.cluster"
_RENAMED = {
    _NAMESPACE: labels.NAMESPACE,
    "io.cilium.k8s.policy.serviceaccount": labels.SERVICE_ACCOUNT,
}
_PATTERN = re.compile(r"[-\w.*]{1,255}", re.ASCII)

_HOSTS = In(labels.ROLE, ["node", "host"])
_API_SERVER = any_of(
    listed_backends(Key("Service", "default", "kubernetes")),
    Has(labels.NODE_PREFIX + "node-role.kubernetes.io/control-plane"),
)
_INSIDE = any_of(labels.IS_POD, _HOSTS)
_WHICH_NODE = "the node that a pod runs on"
_ENTITIES: dict[str, Peer | None] = {
    "all": ANYONE,
    "world": Peer(not_selector=_INSIDE),
    "world-ipv4": Peer(not_selector=_INSIDE, nets=(ip_network("0.0.0.0/0"),)),
    "world-ipv6": Peer(not_selector=_INSIDE, nets=(ip_network("::/0"),)),
    **dict.fromkeys(("cluster", "cluster-mesh"), Peer(any_of(_INSIDE, _API_SERVER))),
    **dict.fromkeys(("host", "remote-node"), Peer(_HOSTS)),
    "kube-apiserver": Peer(_API_SERVER),
    # Cilium's own endpoints, and pods that it does not know yet or at all.
    **dict.fromkeys(("init", "ingress", "health", "unmanaged", "none"), None),
}


class Found(NamedTuple):
    peer: Peer
    condition: str = ""
    """What else Cilium goes by, which files do not tell."""


class _Test(NamedTuple):
    source: str
    key: str
    wanted: list[str] | None
    negated: bool
    is_label: bool


def _tests(field: Field) -> list[_Test]:
    field.only("matchLabels", "matchExpressions")
    written: list[tuple[str, Field, list[str] | None, str]] = [
        (key, entry, [values.selected_value(entry)], "")
        for key, entry in field["matchLabels"].entries()
    ]
    for item in field["matchExpressions"].items():
        key = item.only("key", "operator", "values")["key"].required("app")
        operator = item["operator"].required("In").word(OPERATORS, "In")
        wanted = [values.selected_value(each) for each in item["values"].items()]
        if bool(wanted) != operator.endswith("In"):
            cure = "give values with In and NotIn, and with no other operator"
            item["values"].error(f"does not go with {operator}", cure)
        written.append((key.text(), key, wanted or None, operator))
    tests = []
    for text, place, found, operator in written:
        source, _, name = text.rpartition(":")
        if source not in ("", "any", "k8s", "reserved"):
            place.unsupported(f"a label from the source {source}")
        negated = operator in ("NotIn", "DoesNotExist")
        tests.append(_Test(source, values.label_key(name, place), found, negated, not operator))
    return tests


def _pods(tests: list[_Test], namespace: str) -> Found:
    terms: list[Selector] = []
    shown: list[Selector] = []
    for _, key, wanted, negated, _ in tests:
        ours = _RENAMED.get(key) or key.replace(_NAMESPACE_LABELS, labels.NAMESPACE_PREFIX, 1)
        for name, into in ((ours, terms), (key, shown)) if key != _CLUSTER else ():
            test = Has(name) if wanted is None else In(name, wanted)
            into.append(negate(test) if negated else test)
    written = {"endpoints": all_of(*shown).text}
    if namespace:
        terms.insert(0, in_namespace(namespace))
        written["in namespace"] = namespace
    condition = "the cluster's name" * any(test.key == _CLUSTER for test in tests)
    return Found(Peer(all_of(*terms, labels.IS_POD), written=Labels(written)), condition)


def subject(field: Field, namespace: str) -> Found:
    tests = _tests(field)
    if any(test.source == "reserved" and not test.negated for test in tests):
        return Found(Peer(NOTHING))
    # Cilium overwrites this label with the policy's own namespace.
    own = [t for t in tests if not (namespace and t.is_label and t.key == _NAMESPACE)]
    return _pods([test for test in own if test.source != "reserved"], namespace)


def _endpoints(field: Field, namespace: str) -> list[Found]:
    found = []
    for item in field.items():
        tests = _tests(item)
        if not any(test.source == "reserved" for test in tests):
            keys = [test.key for test in tests]
            leaves = any(key == _NAMESPACE or key.startswith(_NAMESPACE_LABELS) for key in keys)
            found.append(_pods(tests, "" if leaves else namespace))
        elif len(tests) == 1 and not tests[0].negated and tests[0].key in _ENTITIES:
            found += _named([tests[0].key])
        else:
            item.unsupported("this use of a reserved label")
    return found


def _entities(field: Field, _: str) -> list[Found]:
    return _named([item.word(_ENTITIES, "none") for item in field.items()])


def _named(names: list[str]) -> list[Found]:
    conditions = {"kube-apiserver": "the API server's address"}
    if {"host", "remote-node"} <= set(names):
        names = [name for name in names if name != "remote-node"]
    else:
        conditions |= dict.fromkeys(("host", "remote-node"), _WHICH_NODE)
    return [
        Found(replace(peer, written=Labels(entity=name)), conditions.get(name, ""))
        for name in names
        if (peer := _ENTITIES[name])
    ]


def _outside(net: Network, excepted: tuple[Network, ...] = ()) -> Found:
    """Cilium knows pods and nodes by their identity, so no CIDR matches them."""
    written = Labels(cidr="an address outside the cluster")
    return Found(Peer(not_selector=_INSIDE, nets=(net,), not_nets=excepted, written=written))


def _cidrs(field: Field, _: str) -> list[Found]:
    return list(map(_outside, values.networks(field)))


def _cidr_sets(field: Field, _: str) -> list[Found]:
    found = []
    for item in field.items():
        item.only("cidr", "except", "cidrGroupRef", "cidrGroupSelector")
        if item["cidrGroupRef"] or item["cidrGroupSelector"]:
            item.unsupported("a CiliumCIDRGroup")
        elif net := values.network(item["cidr"].required("10.0.0.0/8")):
            excepted = values.networks(item["except"])
            if not all(each.network_address in net for each in excepted):
                item["except"].error(f"is not all within {net}", "correct it, or remove it")
            found.append(_outside(net, excepted))
    return found


def _nodes(field: Field, _: str) -> list[Found]:
    return [Found(nodes(item)) for item in field.items()]


def _services(field: Field, _: str) -> list[Found]:
    """Cilium makes CIDRs of the listed addresses. `expand_services` adds the selected pods."""
    found = []
    for item in field.items():
        service = item.one_of("k8sService", "k8sServiceSelector")
        if service.name != "k8sService":
            service.unsupported("Services that are chosen by label")
            continue
        given = values.namespace(service.only("serviceName", "namespace")["namespace"])
        name = values.name(service["serviceName"].required("my-service"))
        key = Key("Service", given or "", name)
        peer = Peer(listed_backends(key), _INSIDE, service=key, written=Labels(services=key.path))
        found.append(Found(peer, "" if given else "Services of that name that the files lack"))
    return found


def _domains(field: Field, _: str) -> list[Found]:
    names = []
    for item in field.items():
        given = item.one_of("matchName", "matchPattern")
        name = given.matching(_PATTERN, "a domain", "write it like api.example.com")
        if "*" in name and given.name == "matchName":
            given.error("holds a wildcard", "use matchPattern")
        names.append(_domain_pattern(name.lower().rstrip(".")))
    return [Found(Peer(domains=tuple(names)))] if names else []


def _domain_pattern(text: str) -> str:
    """In Cilium a `*` stops at a dot, unless it stands alone or is doubled at the start."""
    if not text.strip("*"):
        return "*"
    subdomains = re.match(r"\*{2,}\.", text)
    rest = text[subdomains.end() :] if subdomains else text
    return "*." * bool(subdomains) + re.sub(r"\*+", lambda _: WITHIN_A_LABEL, rest)


def is_enforceable(peer: Peer) -> bool:
    """A host cannot tell what Cilium would call the world, nor match part of a label."""
    names_hosts = peer.selector is not None and _HOSTS.text in peer.selector.text
    has_pattern = any(WITHIN_A_LABEL in name or name == "*" for name in peer.domains)
    return not (peer.not_selector or names_hosts or has_pattern)


def _unsupported(field: Field, _: str) -> list[Found]:
    if field.items():
        field.unsupported(f"Cilium's {field.name}")
    return []


READERS: dict[str, Callable[[Field, str], list[Found]]] = {
    "Endpoints": _endpoints,
    "Entities": _entities,
    "CIDR": _cidrs,
    "CIDRSet": _cidr_sets,
    "Nodes": _nodes,
    "Groups": _unsupported,
    "Requires": _unsupported,
    "Services": _services,
    "FQDNs": _domains,
}
"""By a field's name, without its `from` or `to`."""
