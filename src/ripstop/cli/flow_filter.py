"""Which records `ripstop flows` shows."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network

from ripstop.flows.record import SKIPPED, FlowEnd, FlowRecord
from ripstop.policy.network import MAX_PORT, protocol_number
from ripstop.policy.selector_parser import parse_selector

Test = Callable[[FlowEnd], bool]

_LIKE_AN_ADDRESS = re.compile(r"(\d+\.[\d.]*|[\da-fA-F]*:[\da-fA-F:.]*)(/.*)?")


def end_test(text: str) -> Test:
    """A name, which may hold `*`; an address or network; or `any`."""
    if text == "any":
        return lambda _: True
    if not text:
        raise ValueError("an end is empty; write `any` for no condition")
    if _LIKE_AN_ADDRESS.fullmatch(text):
        try:
            network = ip_network(text, strict=False)
        except ValueError:
            raise ValueError(f"{text!r} is not an address or a network") from None
        return lambda flow_end: ip_address(flow_end.address) in network
    patterns = (text,) if "/" in text else (text, f"*/{text}")
    # A controller's name stands for its pods.
    return lambda flow_end: any(
        fnmatchcase(flow_end.name, each)
        or (flow_end.kind == "Pod" and fnmatchcase(flow_end.name, f"{each}-*"))
        for each in patterns
    )


def selector_test(text: str) -> Test:
    selector = parse_selector(text)
    return lambda flow_end: bool(flow_end.name) and selector.matches(flow_end.labels)


def traffic_test(text: str) -> Callable[[FlowRecord], bool]:
    """Such as tcp, tcp/80, tcp/http, 80 or protocol/47. Raises `ValueError`."""
    name, slash, port = text.partition("/")
    number = port if slash else name
    if not number or (number.isdecimal() and int(number) > MAX_PORT):
        raise ValueError(f"{text!r} is not traffic; write tcp, tcp/80 or 80, with ports to 65535")
    if name.isdecimal() and not port:
        return lambda record: record.port == int(name)
    if name == "protocol":
        name, port = port, ""
    protocol = protocol_number(name)
    return lambda record: (
        record.protocol == protocol and (not port or port in (str(record.port), record.port_name))
    )


@dataclass(frozen=True)
class FlowFilter:
    """All must hold. An empty one is no condition."""

    source: Test | None
    destination: Test | None
    traffic: Callable[[FlowRecord], bool] | None
    either_end: Test | None
    namespace: str | None
    host: str | None
    policy: str | None
    verdicts: tuple[str, ...]

    def __call__(self, record: FlowRecord) -> bool:
        if record.verdict == SKIPPED or self.host not in (None, record.host):
            return False
        ends = record.source, record.destination
        name = record.policy.partition(" ")[2]
        return (
            (not self.verdicts or record.verdict in self.verdicts)
            and (not self.source or self.source(record.source))
            and (not self.destination or self.destination(record.destination))
            and (not self.traffic or self.traffic(record))
            and (not self.either_end or any(map(self.either_end, ends)))
            and self.namespace in (None, *(end.namespace for end in ends))
            and self.policy in (None, name, name.rpartition("/")[2])
        )
