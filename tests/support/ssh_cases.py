"""Policies for one host, each with those who then reach its port 22."""

from tests.support.manifests import doc, gnp

SOURCES = {
    "office": "198.51.100.5",
    "blocked": "203.0.113.5",
    "other": "203.0.113.200",
    "v6": "2001:db8:9::5",
}
EVERYONE, UNBLOCKED = "office blocked other v6", "office other v6"
HOST = doc(
    "HostEndpoint",
    "h",
    "{node: h, interfaceName: eth0, expectedIPs: [192.0.2.1, '2001:db8::1'],"
    " profiles: [projectcalico-default-allow], ports: [{name: admin, protocol: TCP, port: 22}]}",
    "{host: y}",
)
_OFFICE, _BLOCKED = "source: {nets: [198.51.100.0/24]}", "source: {nets: [203.0.113.0/25]}"
_LIST = doc("GlobalNetworkSet", "bad", "{nets: [203.0.113.0/25]}", "{list: bad}")
_PRE_DNAT = "applyOnForward: true\npreDNAT: true"
_UNTRACKED = "applyOnForward: true\ndoNotTrack: true"


def _rule(action, ports="", source="", protocol="TCP", key="ports"):
    fields = f"protocol: {protocol}, destination: {{{key}: [{ports}]}}" if ports else ""
    return "{" + ", ".join(filter(None, (f"action: {action}", fields, source))) + "}"


def _policy(*rules, more="", number=0, selector="has(host)"):
    spec = f"selector: {selector}\norder: {number}\ningress: [{', '.join(rules)}]\n{more}"
    return gnp(spec, f"p{number}")


_WEB, _DENY, _BLOCK = _rule("Allow", "80"), _rule("Deny"), _rule("Deny", source=_BLOCKED)
_FROM_OFFICE = _rule("Allow", "22", _OFFICE)
CASES = {
    "forgotten": ([_policy(_WEB, _DENY)], EVERYONE),
    "only the office": ([_policy(_WEB, _FROM_OFFICE)], "office"),
    "in a list of neighbours": ([_policy(_rule("Allow", "21, 22, 23", _OFFICE))], "office"),
    "by the endpoint's name for it": ([_policy(_rule("Allow", "admin", _OFFICE))], "office"),
    "a range names nothing": ([_policy(_rule("Allow", "'1:1024'", _OFFICE))], EVERYONE),
    "udp is another port": ([_policy(_rule("Allow", "22", _OFFICE, "UDP"))], EVERYONE),
    "a log decides nothing": ([_policy(_rule("Log", "22"))], EVERYONE),
    "all but ssh": ([_policy(_rule("Allow", "22", key="notPorts"))], ""),
    "another host's rule": (
        [_policy(_WEB), _policy(_FROM_OFFICE, number=1, selector="has(x)")],
        EVERYONE,
    ),
    "denied by port": ([_policy(_rule("Deny", "22"), _WEB)], ""),
    "denied by port to some": ([_policy(_rule("Deny", "22", _BLOCKED), _WEB)], UNBLOCKED),
    "a blocked network": ([_policy(_BLOCK, _WEB)], UNBLOCKED),
    "blocked on another port": ([_policy(_rule("Deny", "80", _BLOCKED))], EVERYONE),
    "a block list": (
        [_LIST, _policy(_rule("Deny", source="source: {selector: has(list)}"))],
        UNBLOCKED,
    ),
    "all but the office": (
        [_policy(_rule("Deny", source=_OFFICE.replace("nets", "notNets")))],
        "office v6",
    ),
    "everywhere is no address": (
        [_policy(_rule("Deny", source="source: {nets: [0.0.0.0/0]}"))],
        EVERYONE,
    ),
    "an earlier allow stands": (
        [
            _policy(
                _rule("Allow", source="source: {nets: [203.0.113.5/32]}"),
                _rule("Deny", source="source: {nets: [203.0.113.0/24]}"),
            )
        ],
        "office blocked v6",
    ),
    "blocked after a deny of all": ([_policy(_WEB, _DENY), _policy(_BLOCK, number=1)], UNBLOCKED),
    "blocked before dnat": ([_policy(_BLOCK, _DENY, more=_PRE_DNAT)], UNBLOCKED),
    "blocked untracked": ([_policy(_BLOCK, _DENY, more=_UNTRACKED)], UNBLOCKED),
    "taken over before dnat": ([_policy(_FROM_OFFICE, _DENY, more=_PRE_DNAT)], "office"),
    "staged": (
        [_policy(_WEB), _policy(_FROM_OFFICE, number=1).replace("kind: Glo", "kind: StagedGlo")],
        EVERYONE,
    ),
}
