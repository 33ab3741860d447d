"""What a neighbour on the wire sees of a guest."""

import socket
import threading
from contextlib import ExitStack


class Capture(ExitStack):
    """Every frame that the guest on this tap sends or gets."""

    def __init__(self, tap):
        super().__init__()
        self.frames, self._is_open = [], True
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
        self.enter_context(wire).bind((tap, 0))
        wire.settimeout(0.1)
        reader = threading.Thread(target=self._read, args=(wire,))
        reader.start()
        self.callback(reader.join)
        self.callback(setattr, self, "_is_open", False)

    def _read(self, wire):
        while self._is_open:
            try:
                self.frames.append(wire.recv(65536))
            except TimeoutError:
                continue

    def showing(self, text):
        return sum(text in frame for frame in self.frames)

    @property
    def encrypted(self):
        """UDP from port 7644, with WireGuard's type for data."""
        return sum(f[34:36] == (7644).to_bytes(2) and f[42:43] == b"\x04" for f in self.frames)

    def between(self, *addresses):
        """The IP packets between these, but for WireGuard's and ICMPv6."""
        packed = {socket.inet_pton(family_of(each), each) for each in addresses}
        ipv4 = (
            f for f in self.frames if f[12:14] == b"\x08\x00" and {f[26:30], f[30:34]} <= packed
        )
        ipv6 = (
            f for f in self.frames if f[12:14] == b"\x86\xdd" and {f[22:38], f[38:54]} <= packed
        )
        port = (7644).to_bytes(2)
        return [f for f in ipv4 if f[34:36] != port] + [f for f in ipv6 if f[20] != 58]


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET
