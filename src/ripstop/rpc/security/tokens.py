"""Hadoop's tokens as a client holds them: in a file, or as text."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from google.protobuf.message import DecodeError

from ripstop.plumbing.files import replace_file
from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.security.token_file_pb2 import TokenFile
from ripstop.rpc.serialization.streams import DataInput, DataOutput

MAX_TOKEN_FILE_SIZE = 16 * 2**20

_MAGIC = b"HDTS"
_WRITABLE_FORMAT = 0
_PROTOBUF_FORMAT = 1


@dataclass(frozen=True)
class Token:
    identifier: bytes
    password: bytes = field(repr=False)
    kind: str = ""
    service: str = ""
    """The server that it is for, usually as ``IP:PORT``."""

    def write(self, out: DataOutput) -> None:
        out.write_sized(self.identifier)
        out.write_sized(self.password)
        out.write_text(self.kind)
        out.write_text(self.service)

    @classmethod
    def read(cls, data: DataInput) -> Self:
        return cls(data.read_sized(), data.read_sized(), data.read_text(), data.read_text())

    def to_url_string(self) -> str:
        """The form that WebHDFS and `hadoop dtutil` use. It holds the password."""
        out = DataOutput()
        self.write(out)
        return urlsafe_b64encode(bytes(out)).decode().rstrip("=")

    @classmethod
    def from_url_string(cls, text: str) -> Self:
        text = "".join(text.split()).rstrip("=")
        try:
            data = DataInput(b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True))
            token = cls.read(data)
            data.expect_end()
        except ValueError as error:
            raise ValueError(f"not a Hadoop token in URL-safe base64: {error}") from None
        return token


def parse_token_file(content: bytes) -> list[Token]:
    if not content.startswith(_MAGIC):
        raise ValueError("it does not begin with HDTS")
    data = DataInput(content)
    version = data.read(len(_MAGIC) + 1)[-1]
    if version == _PROTOBUF_FORMAT:
        return _protobuf_tokens(data.read_delimited())
    if version != _WRITABLE_FORMAT:
        raise ValueError(f"format {version} is unknown")
    tokens = []
    for _ in range(data.read_vlong()):
        data.read_text()  # The alias, by which nothing is ever chosen.
        tokens.append(Token.read(data))
    return tokens


def _protobuf_tokens(content: bytes) -> list[Token]:
    try:
        stored = TokenFile.FromString(content)
    except DecodeError as error:
        raise ValueError(str(error)) from None
    if not stored.IsInitialized():
        raise ValueError("a token lacks a required field")
    tokens = (entry.token for entry in stored.entries if entry.HasField("token"))
    return [
        Token(token.identifier, token.password, token.kind.decode(), token.service.decode())
        for token in tokens
    ]


def read_token_file(path: str | Path) -> list[Token]:
    """Reads either format of the file that `HADOOP_TOKEN_FILE_LOCATION` names."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_TOKEN_FILE_SIZE + 1)
    try:
        if len(content) > MAX_TOKEN_FILE_SIZE:
            raise ValueError(f"it is over the limit of {MAX_TOKEN_FILE_SIZE} bytes")
        return parse_token_file(content)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a Hadoop token file, such as `hdfs fetchdt` writes: {error}"
        ) from None


def write_token_file(path: str | Path, tokens: Iterable[Token]) -> None:
    """Replaces the file in one step, with one that only its owner can read."""
    replace_file(Path(path), format_token_file(tokens))


def format_token_file(tokens: Iterable[Token]) -> bytes:
    tokens = list(tokens)
    out = DataOutput()
    out.write(_MAGIC + bytes([_WRITABLE_FORMAT]))
    out.write_vlong(len(tokens))
    for number, token in enumerate(tokens):
        out.write_text(f"{token.service}#{number}")  # Java keeps only one token for each alias.
        token.write(out)
    out.write_vlong(0)  # No secret keys.
    return bytes(out)


def select_token(tokens: Iterable[Token], *, kind: str | None = None, service: str) -> Token:
    """The first token for a service. One for a pair of ResourceManagers lists both addresses."""
    tokens = list(tokens)
    for token in tokens:
        if kind in (None, token.kind) and service in (token.service, *token.service.split(",")):
            return token
    held = ", ".join(f"{token.kind} for {token.service}" for token in tokens) or "none"
    raise AuthenticationError(f"no {kind or 'token'} for {service}; the tokens at hand: {held}")
