"""Integrity and privacy for DIGEST-MD5 (RFC 2831, sections 2.3 and 2.4)."""

import hashlib
import hmac
import struct
from collections.abc import Callable
from typing import Literal

from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.transport.handshake import Wrapper

# In order of preference. The RFC's other three have keys of 56 bits or fewer.
CIPHERS = ("3des", "rc4")

_MAC_SIZE = 10
_TRAILER = struct.Struct(">HI")
_MESSAGE_TYPE = 1
_BLOCK_SIZE = 8


class _Direction:
    """The keys and the message count of one way of a connection."""

    def __init__(self, session_key: bytes, way: str) -> None:
        signing = f"Digest session key to {way} signing key magic constant"
        sealing = f"Digest H(A1) to {way} sealing key magic constant"
        self._signing_key = hashlib.md5(session_key + signing.encode()).digest()
        self.sealing_key = hashlib.md5(session_key + sealing.encode()).digest()
        self._count = 0

    def sign(self, data: bytes) -> tuple[bytes, bytes]:
        """The MAC and the trailer of the next message."""
        if self._count >= 2**32:
            raise AuthenticationError("this connection has used up its sequence numbers")
        number, self._count = self._count, self._count + 1
        mac = hmac.digest(self._signing_key, number.to_bytes(4) + data, "md5")
        return mac[:_MAC_SIZE], _TRAILER.pack(_MESSAGE_TYPE, number)

    def verify(self, data: bytes, mac_and_trailer: bytes, *, intact: bool = True) -> bytes:
        if not (hmac.compare_digest(b"".join(self.sign(data)), mac_and_trailer) and intact):
            raise _tampered()
        return data


def _tampered() -> AuthenticationError:
    return AuthenticationError("a protected message was changed, repeated or lost on the way")


class IntegrityWrapper(Wrapper):
    def __init__(
        self, session_key: bytes, side: Literal["client", "server"], peer_token_size: int
    ) -> None:
        up = _Direction(session_key, "client-to-server")
        down = _Direction(session_key, "server-to-client")
        self._sending, self._receiving = (up, down) if side == "client" else (down, up)
        self.max_size = peer_token_size - _BLOCK_SIZE - _MAC_SIZE - _TRAILER.size

    def wrap(self, data: bytes) -> bytes:
        return b"".join((data, *self._sending.sign(data)))

    def unwrap(self, token: bytes) -> bytes:
        end = -_MAC_SIZE - _TRAILER.size
        return self._receiving.verify(token[:end], token[end:])


class PrivacyWrapper(IntegrityWrapper):
    def __init__(
        self,
        session_key: bytes,
        side: Literal["client", "server"],
        peer_token_size: int,
        cipher: str,
    ) -> None:
        super().__init__(session_key, side, peer_token_size)
        self._padded = cipher == "3des"
        self._encrypt = _cipher(cipher, self._sending.sealing_key, encrypt=True)
        self._decrypt = _cipher(cipher, self._receiving.sealing_key, encrypt=False)

    def wrap(self, data: bytes) -> bytes:
        mac, trailer = self._sending.sign(data)
        size = _BLOCK_SIZE - (len(data) + _MAC_SIZE) % _BLOCK_SIZE if self._padded else 0
        return self._encrypt(b"".join((data, bytes([size]) * size, mac))) + trailer

    def unwrap(self, token: bytes) -> bytes:
        sealed, trailer = token[: -_TRAILER.size], token[-_TRAILER.size :]
        if len(sealed) <= _MAC_SIZE or (self._padded and len(sealed) % _BLOCK_SIZE):
            raise _tampered()
        plain = self._decrypt(sealed)
        data, mac = plain[:-_MAC_SIZE], plain[-_MAC_SIZE:]
        intact = True
        if self._padded:
            # Bad padding goes the same way as a bad MAC, so that a peer cannot tell them apart.
            size = data[-1]
            intact = 1 <= size <= _BLOCK_SIZE and data.endswith(bytes([size]) * size)
            data = data[: -size if intact else None]
        return self._receiving.verify(data, mac + trailer, intact=intact)


def _cipher(name: str, key: bytes, *, encrypt: bool) -> Callable[[bytes], bytes]:
    """One stream for the whole connection: its state carries over from token to token."""
    from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4, TripleDES
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

    cipher: Cipher[modes.CBC | None]
    if name == "rc4":
        cipher = Cipher(ARC4(key), None)
    else:
        first, second = _des_key(key[:7]), _des_key(key[7:14])
        cipher = Cipher(TripleDES(first + second + first), modes.CBC(key[8:]))
    return (cipher.encryptor() if encrypt else cipher.decryptor()).update


def _des_key(seven_bytes: bytes) -> bytes:
    """Spreads 56 bits over eight bytes; DES ignores the last bit of each."""
    bits = int.from_bytes(seven_bytes)
    return bytes((bits >> shift & 0x7F) << 1 for shift in range(49, -1, -7))
