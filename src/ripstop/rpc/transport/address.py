"""Where a server listens: a TCP port or a Unix socket."""

from typing import NamedTuple, TypeAlias


class Address(NamedTuple):
    host: str = ""
    port: int = 0
    path: str = ""

    @classmethod
    def parse(cls, text: "AddressLike", default_port: int | None = None) -> "Address":
        """Reads ``HOST:PORT``, ``[IPV6]:PORT``, ``unix:FILE`` or a ``(host, port)`` pair."""
        if isinstance(text, tuple):
            return cls(*text)
        text = text.strip()
        if text.startswith("unix:") and text != "unix:":
            return cls(path=text.removeprefix("unix:"))
        if default_port is not None and (":" not in text or text.endswith("]")):
            text = f"{text}:{default_port}"
        host, _, port = text.rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        if bracketed:
            host = host[1:-1]
        valid_host = host and "/" not in host and (bracketed or ":" not in host)
        if not (valid_host and port.isascii() and port.isdigit() and int(port) < 65536):
            raise ValueError(
                f"{text!r} is not an address: write HOST:PORT, [IPV6]:PORT or unix:FILE"
            )
        return cls(host, int(port))

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


AddressLike: TypeAlias = str | tuple[str, int] | Address
