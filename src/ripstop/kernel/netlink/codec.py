"""Netlink's framing: messages and their attributes. No I/O."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

NLMSG_ERROR, NLMSG_DONE = 2, 3

NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP_INTR, NLM_F_DUMP = 0x1, 0x4, 0x10, 0x300
NLM_F_REPLACE, NLM_F_EXCL, NLM_F_CREATE, NLM_F_APPEND = 0x100, 0x200, 0x400, 0x800
NLM_F_CAPPED, NLM_F_ACK_TLVS = 0x100, 0x200

NLA_F_NESTED, NLA_F_NET_BYTEORDER = 0x8000, 0x4000
NLA_TYPE_MASK = ~(NLA_F_NESTED | NLA_F_NET_BYTEORDER)
NLMSGERR_ATTR_MSG = 1

NLMSGHDR = struct.Struct("=IHHII")
NLATTR = struct.Struct("=HH")
NFGENMSG = struct.Struct("!BxH")
"""How the body of every netfilter message begins: a family, and a resource id."""
_U32 = struct.Struct("=I")
_STATUS = struct.Struct("=i")


class Message(NamedTuple):
    type: int
    flags: int
    sequence: int
    sender: int
    """The port of the socket whose request caused this, or 0 for the kernel's own doing."""
    body: bytes


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def encode_message(kind: int, flags: int, sequence: int, body: bytes) -> bytes:
    return NLMSGHDR.pack(NLMSGHDR.size + len(body), kind, flags, sequence, 0) + body


def decode_messages(data: bytes) -> Iterator[Message]:
    offset = 0
    while offset + NLMSGHDR.size <= len(data):
        length, kind, flags, sequence, sender = NLMSGHDR.unpack_from(data, offset)
        if not NLMSGHDR.size <= length <= len(data) - offset:
            raise ValueError("a netlink message is cut short")
        yield Message(kind, flags, sequence, sender, data[offset + NLMSGHDR.size : offset + length])
        offset += _aligned(length)


def last_message(data: bytes) -> bytes:
    offset = 0
    while offset < (following := offset + _aligned(_U32.unpack_from(data, offset)[0])) < len(data):
        offset = following
    return data[offset:]


def decode_error(message: Message) -> OSError | None:
    """The failure that NLMSG_ERROR or NLMSG_DONE reports, with the kernel's explanation."""
    code = -_STATUS.unpack_from(message.body)[0] if message.body else 0
    if code == 0:
        return None
    text = os.strerror(code)
    if (
        message.type == NLMSG_ERROR
        and message.flags & NLM_F_ACK_TLVS
        and message.flags & NLM_F_CAPPED
    ):
        details = decode_attributes(message.body, _STATUS.size + NLMSGHDR.size)
        if NLMSGERR_ATTR_MSG in details:
            text += f" ({decode_text(details[NLMSGERR_ATTR_MSG])})"
    return OSError(code, text)


def attribute(kind: int, value: bytes) -> bytes:
    length = NLATTR.size + len(value)
    return NLATTR.pack(length, kind) + value + bytes(-length % 4)


def nested(kind: int, *children: bytes) -> bytes:
    return attribute(kind | NLA_F_NESTED, b"".join(children))


def u32(kind: int, value: int) -> bytes:
    return attribute(kind, _U32.pack(value))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, os.fsencode(value) + b"\0")


def ip(kind: int, address: str) -> bytes:
    return attribute(kind, socket.inet_pton(family_of(address), address))


def mac(kind: int, address: str) -> bytes:
    return attribute(kind, bytes.fromhex(address.replace(":", "")))


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def decode_attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    found = {}
    end = len(data)
    while offset + NLATTR.size <= end:
        length, kind = NLATTR.unpack_from(data, offset)
        if not NLATTR.size <= length <= end - offset:
            raise ValueError("a netlink attribute is cut short")
        found[kind & NLA_TYPE_MASK] = data[offset + NLATTR.size : offset + length]
        offset += (length + 3) & ~3
    return found


def decode_list(data: bytes) -> Iterator[bytes]:
    """The values of attributes that all have one type."""
    offset = 0
    while offset + NLATTR.size <= len(data):
        length, _ = NLATTR.unpack_from(data, offset)
        if not NLATTR.size <= length <= len(data) - offset:
            raise ValueError("a netlink attribute is cut short")
        yield data[offset + NLATTR.size : offset + length]
        offset += _aligned(length)


def decode_u32(value: bytes | None) -> int:
    return _U32.unpack(value)[0] if value else 0


def decode_text(value: bytes) -> str:
    return os.fsdecode(value.partition(b"\0")[0])


def decode_ip(value: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(value) == 4 else socket.AF_INET6, value)
