"""The kinds of warning. Their codes are stable: people filter by them."""

from enum import StrEnum
from typing import NamedTuple

from ripstop.policy.base import Origin


class Code(StrEnum):
    NO_MATCH = "selector-matches-nothing"
    UNREACHABLE = "unreachable-rule"
    UNUSED = "rules-without-type"
    NO_DNS = "dns-cut-off"
    SPLIT_PEER = "split-peer"
    CLOSES_ALL = "closes-everything"
    RANGE_AS_NAME = "range-as-port-name"
    UNKNOWN_PORT = "unknown-port-name"
    SERVICE_PORT = "service-port-not-target"
    CLUSTER_IP = "cluster-ip-in-rule"
    DOMAINS_IGNORED = "domains-only-allow"
    ALLOWS_SETS = "all-matches-network-set"
    FAILSAFE = "failsafe-overrides-deny"
    LOCK_OUT = "host-lock-out"
    MISSING = "missing-reference"
    UNREAD = "not-read"
    UNJUDGED = "not-judged"
    REJECTED = "api-server-rejects"


MEANINGS = {
    Code.NO_MATCH: "A selector matches nothing in the files.",
    Code.UNREACHABLE: "Earlier rules decide everything that a rule matches.",
    Code.UNUSED: "Rules are written for a direction that the policy's types leave out.",
    Code.NO_DNS: "Egress policy leaves no way to ask a DNS server.",
    Code.SPLIT_PEER: "A namespaceSelector and a podSelector are two peers, not one.",
    Code.CLOSES_ALL: "A policy that only logs or denies also closes everything else.",
    Code.RANGE_AS_NAME: "A port range written with a dash is read as a port's name.",
    Code.UNKNOWN_PORT: "No workload that a rule is about declares a port name that it uses.",
    Code.SERVICE_PORT: "A rule opens a Service's port in place of its target port.",
    Code.CLUSTER_IP: "A rule names a Service's address, which policy never sees.",
    Code.DOMAINS_IGNORED: "A rule denies or excludes a network set, whose domains do not count.",
    Code.ALLOWS_SETS: "An Allow of all() also matches a network set, such as a block list.",
    Code.FAILSAFE: "A host policy denies a port that a failsafe keeps open.",
    Code.LOCK_OUT: "Only the failsafe keeps SSH to a host open.",
    Code.MISSING: "An object is named, but is not in the files.",
    Code.UNREAD: "A field is not read as it seems to be meant: it is misplaced, or blank.",
    Code.UNJUDGED: "Something is deployed that could not be rendered, or a rule has a condition.",
    Code.REJECTED: "Ripstop reads a form that a Kubernetes API server rejects.",
}


class Finding(NamedTuple):
    origin: Origin
    code: Code
    message: str
    cure: str
