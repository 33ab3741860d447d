"""The verbs that every agent has: attach and detach, with JSON both ways."""

import json
from typing import Any, TypeVar

from google.protobuf import json_format

from ripstop import rpc
from ripstop.agent.attach.attacher import Attached, Attacher, AttachError
from ripstop.agent.local.client import Lease
from ripstop.agent.local.resolv_conf import host_resolv_conf, workload_resolv_conf
from ripstop.agent.local.server import Request, Verb
from ripstop.messages.hosts_pb2 import Claim, WorkloadSpec

T = TypeVar("T")


def describe(attached: Attached) -> dict[str, Any]:
    """A `Lease`, as JSON."""
    claim = attached.claim
    resolvers = workload_resolv_conf(claim) if attached.is_named else host_resolv_conf()
    return Lease(
        namespace=claim.key.namespace,
        name=claim.key.name,
        addresses=list(claim.addresses),
        interface=claim.interface,
        mac=attached.mac,
        mtu=attached.mtu,
        nameservers=list(resolvers.nameservers),
        search=list(resolvers.search),
    )._asdict()


def workload_from(fields: dict[str, Any]) -> WorkloadSpec:
    try:
        workload = json_format.ParseDict(fields, WorkloadSpec())
    except (json_format.ParseError, TypeError, ValueError) as error:
        raise AttachError(f"that describes no workload: {error}") from None
    if not workload.id:
        raise AttachError("a workload needs an id")
    return workload


async def claims_of(attacher: Attacher) -> list[Claim]:
    try:
        return await attacher.claims()
    except rpc.RpcError as error:
        raise AttachError(f"no controller answers: {error}", temporary=True) from None


class AttachVerbs:
    def __init__(self, attacher: Attacher) -> None:
        self._attacher = attacher

    def by_name(self) -> dict[str, Verb]:
        return {"attach": self._attach, "detach": self._detach}

    async def _attach(self, request: Request) -> bytes:
        given = _object(request.body)
        workload = workload_from(_field(given, "workload", {}))
        inner_name, mtu = _field(given, "interface", "eth0"), _field(given, "mtu", 0)
        owner = request.pid if _field(given, "until_exit", False) else 0
        attached = await self._attacher.attach(
            request.require_namespace(), workload, inner_name=inner_name, mtu=mtu, owner=owner
        )
        return json.dumps(describe(attached)).encode()

    async def _detach(self, request: Request) -> bytes:
        await self._attacher.detach(_field(_object(request.body), "id", ""))
        return b"{}"


def _object(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise AttachError(f"the request is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise AttachError("the request is not a JSON object")
    return value


def _field(given: dict[str, Any], name: str, default: T) -> T:
    value = given.get(name, default)
    if not isinstance(value, type(default)):
        raise AttachError(f"the request's {name} is not a {type(default).__name__}")
    return value
