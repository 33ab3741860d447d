"""One method of a protocol that is chosen by name, with JSON for its request and reply."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from google.protobuf import json_format
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from ripstop import rpc
from ripstop.hadoop.ha.client import HAServiceProtocol
from ripstop.hadoop.hdfs.client import ClientProtocolPB
from ripstop.hadoop.tracker.protocol import ResourceTrackerPB
from ripstop.hadoop.yarn.protocol import ApplicationClientProtocolPB

_BUILT_IN: dict[str, type[rpc.Protocol]] = {
    "ha": HAServiceProtocol,
    "hdfs": ClientProtocolPB,
    "tracker": ResourceTrackerPB,
    "yarn": ApplicationClientProtocolPB,
}


@dataclass(frozen=True)
class JsonMethod:
    protocol: type[rpc.Protocol]
    spec: rpc.MethodSpec

    def parse_request(self, text: str | bytes) -> Message:
        """Takes protobuf's JSON form, with field names as declared or in lowerCamelCase."""
        request = self.spec.parameters[0]()
        try:
            value = json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the request is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise ValueError('the request must be a JSON object, such as {"field": "value"}')
        try:
            json_format.ParseDict(value, request, descriptor_pool=request.DESCRIPTOR.file.pool)
        except json_format.ParseError as error:
            raise ValueError(f"the request does not fit {self.spec.name}: {error}") from None
        if missing := request.FindInitializationErrors():
            raise ValueError(f"the request lacks the required {', '.join(missing)}")
        return cast(Message, request)

    def call(self, proxy: rpc.Protocol, request: Message) -> dict[str, Any]:
        reply = getattr(proxy, self.spec.attribute)(request)
        return json_format.MessageToDict(
            reply, preserving_proto_field_name=True, descriptor_pool=reply.DESCRIPTOR.file.pool
        )


def find_method(
    protocol_name: str,
    method_name: str,
    services: Sequence[ServiceDescriptor] = (),
    *,
    version: int = 1,
) -> JsonMethod:
    """Looks in `services` if there are any, and else in the built-in protocols."""
    protocol = _built_in(protocol_name)
    if services:
        wire_name = protocol.spec.name if protocol else protocol_name
        declared = _choose_service(services, wire_name, method_name)
        protocol = rpc.protocol_from_service(
            declared, name=wire_name, version=version, idempotent=_repeatable(declared, protocol)
        )
    elif protocol is None:
        raise ValueError(
            f"{protocol_name!r} is not one of the built-in protocols ({', '.join(_BUILT_IN)}); "
            "describe it with --proto FILE"
        )
    elif version != protocol.spec.version:
        raise ValueError(f"{protocol_name} is built in at version {protocol.spec.version} only")
    methods = {method.name: method for method in protocol.spec.methods}
    if method_name not in methods:
        raise _no_such_method(method_name, [*methods])
    return JsonMethod(protocol, methods[method_name])


def _built_in(name: str) -> type[rpc.Protocol] | None:
    known = (each for alias, each in _BUILT_IN.items() if name in (alias, each.spec.name))
    return next(known, None)


def _repeatable(service: ServiceDescriptor, built_in: type[rpc.Protocol] | None) -> list[str]:
    """The methods that the file marks as safe to repeat, or that we know to be."""
    known = {each.name for each in built_in.spec.methods if each.repeatable} if built_in else ()
    return [
        method.name
        for method in service.methods
        if method.name in known
        or method.GetOptions().idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN
    ]


def _choose_service(
    services: Sequence[ServiceDescriptor], wire_name: str, method_name: str
) -> ServiceDescriptor:
    """Hadoop's wire names are not those of its services, so the method usually has to tell."""
    last_word = wire_name.rpartition(".")[2]
    offering = [service for service in services if method_name in service.methods_by_name]
    if not offering:
        names = {method.name for service in services for method in service.methods}
        raise _no_such_method(method_name, sorted(names))
    named = [service for service in offering if service.name == last_word] or offering
    if len(named) > 1:
        raise ValueError(
            f"{' and '.join(service.full_name for service in named)} all have {method_name}; "
            "give --proto a file with only the one that you mean"
        )
    return named[0]


def _no_such_method(name: str, known: list[str]) -> ValueError:
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    hint = f"did you mean {near[0]}?" if near else f"there are: {', '.join(known)}"
    return ValueError(f"no method {name!r}; {hint}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result
