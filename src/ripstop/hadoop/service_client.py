"""What the typed clients share: finding their service, failing over, and closing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar, Unpack

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import Service

if TYPE_CHECKING:
    from ripstop.rpc.security import KerberosLogin

ProtocolT = TypeVar("ProtocolT", bound=rpc.Protocol)


def retry_policy(servers: int, attempt_timeout: float) -> rpc.RetryPolicy:
    """Goes round several servers until the deadline, since all are standby during a failover.

    :param attempt_timeout: seconds after which a silent server is passed over.
    """
    if servers == 1:
        return rpc.RetryPolicy()
    return rpc.RetryPolicy(attempts=None, max_delay=1.0, attempt_timeout=attempt_timeout)


class ServiceClient(Generic[ProtocolT]):
    _protocol: type[ProtocolT]
    _service: ClassVar[Service]
    _attempt_timeout: ClassVar[float] = 20.0

    def __init__(
        self,
        addresses: str | rpc.Address | Sequence[rpc.AddressLike],
        **options: Unpack[rpc.ProxyOptions],
    ) -> None:
        """Reads no configuration, and connects at the first call.

        :param addresses: one server, or all those of a highly available service.
        :param options: those of `ripstop.rpc.get_proxy`.
        """
        listed = [addresses] if isinstance(addresses, str | rpc.Address) else addresses
        servers = [rpc.Address.parse(address, self._service.default_port) for address in listed]
        options.setdefault("retry", retry_policy(len(servers), self._attempt_timeout))
        self._proxy = rpc.get_proxy(self._protocol, servers, **options)

    @classmethod
    def from_configuration(
        cls,
        conf: Configuration | None = None,
        *,
        address: str | None = None,
        login: KerberosLogin | None = None,
        **options: Unpack[rpc.ProxyOptions],
    ) -> Self:
        """Takes addresses and security from `conf`, by default the files in HADOOP_CONF_DIR.

        :param address: another server than the configured one, or another HDFS name service.
        :param login: a keytab or ticket cache, instead of the default ticket cache.
        """
        conf = conf or Configuration.load()
        location = cls._service.locate(conf, address)
        if "credentials" not in options:
            # Imported here, so that a program which passes addresses never loads SASL.
            from ripstop.hadoop.conf.credentials import credentials_for

            options["credentials"] = credentials_for(conf, cls._service, location, login)
        return cls(location.addresses, **options)

    @property
    def address(self) -> rpc.Address:
        """The server that the next call tries first."""
        return rpc.current_address(self._proxy)

    def close(self) -> None:
        rpc.stop_proxy(self._proxy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
