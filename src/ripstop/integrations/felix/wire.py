"""Felix's driver protocol: bytes in, messages out. No I/O."""

import struct

from google.protobuf.message import DecodeError

from ripstop.integrations.felix import legacy_pb2
from ripstop.messages import dataplane_pb2 as pb

MAX_FRAME = 256 << 20

_LENGTH = struct.Struct("<Q")


class ProtocolError(Exception):
    pass


def encode_frame(message: pb.FromDataplane) -> bytes:
    body = message.SerializeToString()
    return _LENGTH.pack(len(body)) + body


def _legacy_id(tier: str, name: str) -> pb.PolicyID:
    staged = name.rpartition("/")[2].startswith("staged:")
    return pb.PolicyID(tier=tier, name=name, kind="Staged" if staged else "")


def _name_policies_by_id(frame: bytes) -> bytes:
    envelope = legacy_pb2.Envelope.FromString(frame)
    host, workload = envelope.host.endpoint, envelope.workload.endpoint
    host_tiers = (*host.tiers, *host.untracked_tiers, *host.pre_dnat_tiers, *host.forward_tiers)
    for tier in (*workload.tiers, *host_tiers):
        for policies in (tier.ingress_policies, tier.egress_policies):
            ids = [_legacy_id(tier.name, name.decode()) for name in policies]
            policies[:] = [policy_id.SerializeToString() for policy_id in ids]
    return envelope.SerializeToString()


class Decoder:
    """Gives every message in 3.32's form, whichever Felix sent it.

    There is no handshake. But a policy is always sent before an endpoint that names it, and only
    an older Felix puts a tier in a policy's ID.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._legacy = False

    @property
    def mid_frame(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> list[pb.ToDataplane]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            [length] = _LENGTH.unpack_from(self._buffer)
            if length > MAX_FRAME:
                raise ProtocolError(f"a frame of {length} bytes; the limit is {MAX_FRAME}")
            end = _LENGTH.size + length
            if len(self._buffer) < end:
                break
            try:
                messages.append(self._decode(bytes(self._buffer[_LENGTH.size : end])))
            except (DecodeError, UnicodeDecodeError) as error:
                raise ProtocolError(f"a frame that is not a Felix message: {error}") from error
            del self._buffer[:end]
        return messages

    def _decode(self, frame: bytes) -> pb.ToDataplane:
        message = pb.ToDataplane.FromString(_name_policies_by_id(frame) if self._legacy else frame)
        for policy_id in (message.policy_update.id, message.policy_remove.id):
            if policy_id.tier:
                self._legacy = True
                policy_id.CopyFrom(_legacy_id(policy_id.tier, policy_id.name))
        if tier := message.policy_update.id.tier:
            message.policy_update.policy.tier = tier
        return message
