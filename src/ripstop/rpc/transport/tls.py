"""TLS over memory buffers, so that it needs no socket of its own."""

import ssl
from typing import Any

from ripstop.rpc.errors import AuthenticationError, ConnectionLostError, RpcError


class Tls:
    def __init__(self, context: ssl.SSLContext, *, server_name: str | None = None) -> None:
        """With a `server_name` this is the client's end."""
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._state = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )
        self._failed = False
        self.established = False

    def decrypt(self, data: bytes) -> bytes:
        """Also moves the handshake on, whose messages the next `encrypt` returns."""
        self._incoming.write(data)
        plain = []
        try:
            if not self.established:
                self._state.do_handshake()
                self.established = True
            while record := self._state.read(16384):
                plain.append(record)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._failed = True
            raise _explain(error) from error
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        if data and self.established and not self._failed:
            self._state.write(data)
        return self._outgoing.read()

    def peer_certificate(self) -> tuple[dict[str, Any] | None, bytes | None]:
        """Decoded and as DER; nothing unless it was verified."""
        decoded = self._state.getpeercert()
        return (decoded, self._state.getpeercert(True)) if decoded else (None, None)


def _explain(error: ssl.SSLError) -> RpcError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return AuthenticationError(f"TLS certificate refused: {error.verify_message}")
    if isinstance(error, ssl.SSLZeroReturnError | ssl.SSLEOFError):
        return ConnectionLostError("the peer ended TLS")
    reason = (error.reason or str(error)).replace("_", " ").lower()
    if reason in ("wrong version number", "record layer failure"):
        reason = "the peer does not seem to speak TLS"
    return AuthenticationError(f"TLS failed: {reason}")
