"""Protocols made from the services in a user's own .proto files."""

import types
from collections.abc import Callable, Collection
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from ripstop.rpc.calls.protocol import Protocol, method


def protocol_from_service(
    service: ServiceDescriptor,
    *,
    name: str | None = None,
    version: int = 1,
    idempotent: Collection[str] = (),
    at_most_once: Collection[str] = (),
) -> type[Any]:
    """A protocol class whose methods are named exactly as the service's.

    :param service: such as ``my_pb2.DESCRIPTOR.services_by_name["MyService"]``.
    :param name: the protocol's name on the wire; by default the service's full name.
    """
    if unknown := {*idempotent, *at_most_once} - set(service.methods_by_name):
        raise ValueError(f"{service.full_name} has no method {', '.join(sorted(unknown))}")
    methods = {
        rpc.name: method(
            name=rpc.name, idempotent=rpc.name in idempotent, at_most_once=rpc.name in at_most_once
        )(_declaration(rpc))
        for rpc in service.methods
    }
    keywords = {"name": name or service.full_name, "version": version}
    return types.new_class(service.name, (Protocol,), keywords, lambda body: body.update(methods))


def _declaration(rpc: Any) -> Callable[[Any, Any], Any]:
    if rpc.client_streaming or rpc.server_streaming:
        raise ValueError(f"{rpc.full_name} is a stream, which Hadoop RPC cannot carry")

    def declaration(self: Any, request: Any) -> Any:
        raise NotImplementedError

    declaration.__annotations__ = {
        "request": GetMessageClass(rpc.input_type),
        "return": GetMessageClass(rpc.output_type),
    }
    return declaration
