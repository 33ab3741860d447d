"""One ordinary packet out of a set of traffic."""

from dataclasses import replace

from ripstop.analysis.traffic import VERSIONS, Ranges, TrafficSpace
from ripstop.policy.flow import EPHEMERAL_PORT, End, Flow
from ripstop.policy.network import ICMP_VERSIONS, Icmp

USUAL_PORT = 8080
_ECHO_REQUESTS = {4: 8, 6: 128}


def packet_in(space: TrafficSpace, mask: int) -> Flow:
    """As a flow between ends that are yet to be filled in."""
    version, own = next(
        (v, own) for v in VERSIONS if (own := mask & space.over([v], space.any_protocol))
    )
    spans = space.describe(own, (version,)).spans
    span = next(s for s in spans if ICMP_VERSIONS.get(s.protocol or 0, version) == version)
    flow = Flow(End(""), End(""), span.protocol or span.values[0][0], ip_version=version)
    if span.protocol in ICMP_VERSIONS:
        type_ = _one_of(span.values, _ECHO_REQUESTS[version])
        return replace(flow, icmp=Icmp(type_, _one_of(span.only, 0)))
    if span.protocol:
        port = _one_of(span.values, USUAL_PORT)
        return replace(flow, port=port, source_port=_one_of(span.only, EPHEMERAL_PORT))
    return flow


def _one_of(ranges: Ranges | None, usual: int) -> int:
    if not ranges or any(first <= usual <= last for first, last in ranges):
        return usual
    return ranges[0][0]
