"""The CNI commands, as the agent performs them for the shim."""

import asyncio
import contextlib
import json
from typing import Any

from ripstop import rpc
from ripstop.agent.attach.attacher import Attacher, AttachError
from ripstop.agent.local.client import Lease
from ripstop.agent.local.server import Request
from ripstop.agent.local.verbs import claims_of, describe
from ripstop.integrations.cni.invocation import Invocation, field
from ripstop.integrations.cni.spec import CniError, Code
from ripstop.integrations.cni.workload import requested_workload
from ripstop.kernel.veth import GATEWAYS, HOST_MAC

_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_HOST_BITS = {4: 32, 6: 128}


class CniCommands:
    def __init__(self, attacher: Attacher) -> None:
        self._attacher = attacher

    async def perform(self, request: Request) -> bytes:
        """The plugin's exit status as one digit, and then what it prints."""
        version = None
        try:
            call = Invocation.read(request.body)
            version = call.version
            match call.command:
                case "ADD":
                    return b"0" + json.dumps(await self._add(call, request)).encode() + b"\n"
                case "DEL":
                    await self._attacher.detach(call.attachment_id)
                case "CHECK":
                    await self._check(call, request)
                case "GC":
                    await self._collect(call)
                case "STATUS":
                    await claims_of(self._attacher)
        except CniError as error:
            return b"1" + error.as_json(version)
        return b"0"

    async def _add(self, call: Invocation, request: Request) -> dict[str, Any]:
        workload = requested_workload(call)
        # Whatever can be refused is read first, so that a refusal leaves nothing.
        result = _earlier_result(call)
        dns = call.get("dns", dict[str, Any]())
        attached = await self._attacher.attach(
            request.require_namespace(), workload, inner_name=call.interface, mtu=call.get("mtu", 0)
        )
        lease = Lease(**describe(attached))
        _add_lease(result, lease, call)
        if not dns and not workload.declared:  # a pod's resolvers are the kubelet's choice
            dns = {"nameservers": lease.nameservers, "search": lease.search}
        return {**result, "dns": dns}

    async def _check(self, call: Invocation, request: Request) -> None:
        namespace, attachment_id = request.require_namespace(), call.attachment_id
        expected = _addresses_reported(call)
        try:
            present = await self._attacher.addresses_in(namespace, attachment_id, call.interface)
        except AttachError as error:
            raise CniError(Code.NOT_AS_ADDED, str(error)) from None
        if lost := expected - present:
            raise CniError(Code.NOT_AS_ADDED, f"{call.interface} has lost the address {min(lost)}")
        # A runtime may end a workload that fails this, and it works on without a controller.
        with contextlib.suppress(rpc.RpcError):
            claims = [one for one in await self._attacher.claims() if one.id == attachment_id]
            if not claims:
                raise CniError(Code.NOT_AS_ADDED, "the controller has withdrawn the workload")
            if (status := self._attacher.status(claims[0])).status != "up":
                raise CniError(Code.NOT_AS_ADDED, f"the workload is not up: {status.reason}")

    async def _collect(self, call: Invocation) -> None:
        # Early runtimes used the second name.
        keys = [
            key
            for key in ("cni.dev/valid-attachments", "cni.dev/attachments")
            if key in call.config
        ]
        if not keys:
            raise CniError(Code.BAD_CONFIG, "GC needs cni.dev/valid-attachments")
        valid = {
            call.id_of(_required(one, "containerID"), _required(one, "ifname"))
            for one in field(call.config, keys[0], list[object]())
        }
        prefix = call.id_prefix
        ids = {claim.id for claim in await claims_of(self._attacher) if claim.id.startswith(prefix)}
        await asyncio.gather(*map(self._attacher.detach, ids - valid))


def _required(holder: object, name: str) -> str:
    if not (value := field(holder, name, "")):
        raise CniError(Code.BAD_CONFIG, f"a valid attachment has no {name}")
    return value


def _earlier_result(call: Invocation) -> dict[str, Any]:
    parts = ("interfaces", "ips", "routes")
    earlier = {part: call.get(f"prevResult.{part}", list[object]()) for part in parts}
    return {"cniVersion": call.version, **earlier}


def _add_lease(result: dict[str, Any], lease: Lease, call: Invocation) -> None:
    sized = {"mtu": lease.mtu} if call.version >= "1.1.0" else {}
    inner = {"name": call.interface, "mac": lease.mac, "sandbox": call.variables["CNI_NETNS"]}
    result["interfaces"] += [{"name": lease.interface, "mac": HOST_MAC} | sized, inner | sized]
    for address in lease.addresses:
        family = 6 if ":" in address else 4
        result["ips"].append(
            {
                "address": f"{address}/{_HOST_BITS[family]}",
                "gateway": GATEWAYS[family],
                "interface": len(result["interfaces"]) - 1,
                **({"version": str(family)} if call.version < "1.0.0" else {}),
            }
        )
        result["routes"].append({"dst": _EVERYWHERE[family], "gw": GATEWAYS[family]})


def _addresses_reported(call: Invocation) -> set[str]:
    if not call.get("prevResult", dict[str, Any]()):
        raise CniError(Code.BAD_CONFIG, "CHECK needs prevResult")
    earlier = _earlier_result(call)
    ours = [
        index
        for index, one in enumerate(earlier["interfaces"])
        if field(one, "name", "") == call.interface and field(one, "sandbox", "")
    ]
    ips = (one for one in earlier["ips"] if field(one, "interface", -1) in ours)
    return {field(one, "address", "").partition("/")[0] for one in ips}
