"""ProtocolMetaInfo, by which a client learns what a server offers. Every server has it."""

from collections.abc import Sequence

from ripstop.rpc.calls.protocol import Protocol, inline, method
from ripstop.rpc.protobuf.meta_info_pb2 import (
    SignatureReply,
    SignatureRequest,
    VersionsReply,
    VersionsRequest,
)
from ripstop.rpc.serialization.engine import ProtocolSpec
from ripstop.rpc.transport.headers import RpcKind


class ProtocolMetaInfo(Protocol, name="org.apache.hadoop.ipc.ProtocolMetaInfoPB", version=1):
    @method(idempotent=True)
    def get_protocol_versions(self, request: VersionsRequest) -> VersionsReply:
        """The versions that each engine serves. Java's own server fails this call."""
        raise NotImplementedError

    @method(idempotent=True)
    def get_protocol_signature(self, request: SignatureRequest) -> SignatureReply:
        """The fingerprints of the methods of each version."""
        raise NotImplementedError


class MetaInfoService:
    def __init__(self, protocols: Sequence[ProtocolSpec]) -> None:
        self._protocols = protocols

    @inline
    def get_protocol_versions(self, request: VersionsRequest) -> VersionsReply:
        reply = VersionsReply()
        for kind in RpcKind:
            if found := self._find(request.protocol, kind.name):
                reply.kinds.add(rpc_kind=kind.name, versions=[spec.version for spec in found])
        return reply

    @inline
    def get_protocol_signature(self, request: SignatureRequest) -> SignatureReply:
        reply = SignatureReply()
        for spec in self._find(request.protocol, request.rpc_kind):
            fingerprints = [spec.engine.fingerprint(each) % 2**32 for each in spec.methods]
            reply.signatures.add(version=spec.version, methods=fingerprints)
        return reply

    def _find(self, name: str, kind: str) -> list[ProtocolSpec]:
        return [
            spec
            for spec in self._protocols
            if name in (spec.name, spec.java_interface) and spec.engine.kind.name == kind
        ]
