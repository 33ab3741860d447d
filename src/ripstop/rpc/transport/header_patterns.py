"""Reading headers without parsing them.

On one connection, the headers of calls with neighbouring ids differ in one byte: the first of the
id's varint. So a session parses and checks one header, and compares the next ones with it.
"""

from ripstop.rpc.transport.frames import ONE_BYTE, pack_length
from ripstop.rpc.transport.headers import success_response
from ripstop.rpc.transport.headers_pb2 import RequestHeader, ResponseHeader

# Where the id begins, after a length of one byte and the fields before it.
_ID_IN_REQUEST = 6
_ID_IN_RESPONSE = 2


class HeaderPattern:
    """The headers that equal a given one, but for the lowest bits of the call id."""

    def __init__(self, header: RequestHeader | ResponseHeader, frame: bytes, end: int) -> None:
        """`header` is what `frame` begins with, and its id is not negative."""
        # A request's id is zigzag, so its lowest bit is the sign.
        self._shift = shift = int(isinstance(header, RequestHeader))
        self._at = at = _ID_IN_REQUEST if shift else _ID_IN_RESPONSE
        self._mask = 0x80 | shift
        self._head, self._tail = slice(at), slice(at + 1, end)
        self._before, self._after = frame[self._head], frame[self._tail]
        self._fixed = frame[at] & self._mask
        self._first_id = header.call_id - (frame[at] >> shift)
        self.end = end

    @staticmethod
    def fits(header: RequestHeader | ResponseHeader, frame: bytes, end: int) -> bool:
        """Whether it is short and encoded in the usual way, so that the id's place is known."""
        if isinstance(header, RequestHeader) and header.kind >= 0x80:
            return False
        return frame[0] < 0x80 and frame[1:end] == header.SerializeToString()

    def match(self, frame: bytes) -> int:
        """The frame's call id, or -1 if its header has to be parsed."""
        if frame[self._tail] == self._after and frame[self._head] == self._before:
            lowest = frame[self._at]
            if lowest & self._mask == self._fixed:
                return self._first_id + (lowest >> self._shift)
        return -1


class CallHeader:
    """What the calls that match one pattern have in common, and the way to answer them."""

    __slots__ = ("_after", "_before", "_more", "_size", "kind", "parsed")

    def __init__(self, parsed: RequestHeader) -> None:
        self.parsed = parsed
        """The header of the first of them."""
        self.kind = parsed.kind
        # The server limits the client id, and so this header's length is one byte.
        response = success_response(parsed, b"")[4:]
        self._size = len(response)
        self._before, self._after = response[:_ID_IN_RESPONSE], response[_ID_IN_RESPONSE + 1 :]
        self._more = response[_ID_IN_RESPONSE] & 0x80

    def of(self, call_id: int) -> RequestHeader:
        """The whole header of one of the calls."""
        header = RequestHeader()
        header.CopyFrom(self.parsed)
        header.call_id = call_id
        return header

    def success_response(self, call_id: int, body: bytes) -> bytes:
        length = pack_length(self._size + len(body))
        lowest = ONE_BYTE[call_id & 0x7F | self._more]
        return b"".join((length, self._before, lowest, self._after, body))
