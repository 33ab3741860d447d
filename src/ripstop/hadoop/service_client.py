"""What the typed clients share: finding their service, closing, and their two forms.

An operation is written once, as a coroutine of the asyncio client that awaits only `_call`,
`_sleep`, `_in_thread` and other operations. The blocking client borrows it with `blocking`. There
those block and never suspend, so the coroutine runs to its end in one step, with no event loop.
"""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    cast,
)

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import Location, Service
from ripstop.hadoop.proxy import ProtocolT, configure, retry_policy

if TYPE_CHECKING:
    from ripstop.rpc.security import KerberosLogin

P = ParamSpec("P")
R = TypeVar("R")


class ServiceClient(Generic[ProtocolT]):
    _protocol: type[ProtocolT]
    _service: ClassVar[Service]
    _waits_for_restart: ClassVar[bool] = True
    _blocks = False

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
        retry = retry_policy(len(servers), wait_for_restart=self._waits_for_restart)
        options.setdefault("retry", retry)
        self._conf = Configuration()
        self._login: KerberosLogin | None = None
        self._location = Location(tuple(servers))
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
        location = configure(conf, cls._service, address, login, options)
        client = cls(location.addresses, **options)
        client._conf, client._location, client._login = conf, location, login
        return client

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

    async def _call(self, method: rpc.RemoteMethod[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return method(*args, **kwargs) if self._blocks else await method.aio(*args, **kwargs)

    async def _sleep(self, seconds: float) -> None:
        if self._blocks:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def _in_thread(self, work: Callable[[], R]) -> R:
        """For work that can only block, such as a name look-up."""
        return work() if self._blocks else await asyncio.to_thread(work)


class BlockingClient(ServiceClient[ProtocolT]):
    """The base of a client whose methods are those of the asyncio client `of`."""

    _async_form: type[ServiceClient[ProtocolT]]

    def __init_subclass__(cls, of: type[ServiceClient[ProtocolT]] | None = None) -> None:
        super().__init_subclass__()
        if of is not None:
            cls._async_form, cls._protocol, cls._service = of, of._protocol, of._service

    def _twin(self) -> Any:
        """An instance of the asyncio form that shares this one's state, and blocks."""
        twin = object.__new__(self._async_form)
        twin.__dict__ = self.__dict__
        twin._blocks = True
        return twin


def blocking(
    operation: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    @functools.wraps(operation)
    def method(self: BlockingClient[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return _finish(operation(self._twin(), *args, **kwargs))

    return method


def blocking_iterator(
    operation: Callable[Concatenate[Any, P], AsyncIterator[R]],
) -> Callable[Concatenate[Any, P], Iterator[R]]:
    @functools.wraps(operation)
    def method(self: BlockingClient[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        items = operation(self._twin(), *args, **kwargs)
        while True:
            try:
                yield _finish(anext(items))
            except StopAsyncIteration:
                return

    return method


def _finish(step: Awaitable[R]) -> R:
    try:
        next(step.__await__())
    except StopIteration as end:
        return cast(R, end.value)
    raise RuntimeError("an operation of a blocking client awaited something of asyncio's")
