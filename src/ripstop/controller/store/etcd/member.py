"""The gRPC connection to one member of etcd, and the login there."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError, Message
from grpclib.client import Channel, StreamStreamMethod, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from h2.exceptions import H2Error

from ripstop.controller.store import Unavailable
from ripstop.controller.store.etcd import etcd_pb2 as pb

Reply = TypeVar("Reply", bound=Message)

SILENT_SECONDS = 0.3
_LOGIN_SECONDS = 10.0
_CUT_SHORT = (ssl.SSLError, ConnectionResetError, BrokenPipeError)
_FAILURES = (GRPCError, StreamTerminatedError, ProtocolError, H2Error, DecodeError, OSError)
# etcd gives these several status codes, by its release, so only the words tell.
_NEEDS_LOGIN = ("invalid auth token", "user name is empty", "auth store is old")
_CURES = {
    "user name is empty": "give --etcd-user and --etcd-password-file, or a user's certificate",
    "authentication failed": "check --etcd-user and --etcd-password-file",
    "permission denied": "grant the user a role with readwrite on the keys under --etcd-prefix",
}


class EtcdCompacted(Exception):
    """etcd has compacted the etcd revision that was asked for."""


@dataclass(frozen=True)
class Login:
    user: str
    password: str = field(repr=False)


class Member:
    """Make it on the loop that will use it."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, login: Login | None) -> None:
        parts = urlsplit(url)
        self.url = url
        self._is_secure = parts.scheme == "https"
        self._channel = Channel(
            parts.hostname, parts.port, ssl=(tls or True) if self._is_secure else None
        )
        self._login = login
        self._is_logged_in = False
        self._logging_in: asyncio.Task[None] | None = None
        # With `hasleader`, a member that is cut off from its peers says so, instead of waiting.
        self._metadata = {"hasleader": "true"}
        self._answers = 0

    async def call(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        try:
            # Without a token, etcd would take a client certificate's name for the user.
            if self._login and not self._is_logged_in:
                await self._log_in(self._login)
            try:
                return await self._send(method, request, reply)
            except GRPCError as error:
                if not (self._login and self._needs_login(str(error.message))):
                    raise
                await self._log_in(self._login)
                return await self._send(method, request, reply)
        except _FAILURES as error:
            if isinstance(error, GRPCError) and error.status is Status.OUT_OF_RANGE:
                raise EtcdCompacted from None
            raise Unavailable(self._explain(error)) from error

    async def watch(self, key: str) -> AsyncIterator[list[bytes]]:
        """Yields the key's new values, and none when the watch begins. It ends if it is lost."""
        path = "/etcdserverpb.Watch/Watch"
        request = pb.WatchRequest(create=pb.WatchRequest.Create(key=key.encode()))
        method = StreamStreamMethod(self._channel, path, pb.WatchRequest, pb.WatchResponse)
        with suppress(*_FAILURES):
            async with method.open(metadata=self._metadata) as stream:
                await stream.send_message(request)
                async for response in stream:
                    yield [event.kv.value for event in response.events]

    async def close(self) -> None:
        if self._logging_in:
            self._logging_in.cancel()
            await asyncio.wait([self._logging_in])
        self._channel.close()

    async def _send(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        send: UnaryUnaryMethod[Any, Reply] = UnaryUnaryMethod(
            self._channel, f"/etcdserverpb.{method}", type(request), reply
        )
        began, answers = time.monotonic(), self._answers
        try:
            answer = await send(request, metadata=self._metadata)
        except asyncio.CancelledError:
            # After a partition TCP may wait minutes before it tries again. A new connection won't.
            if answers == self._answers and time.monotonic() - began >= SILENT_SECONDS:
                self._channel.close()
            raise
        self._answers += 1
        return answer

    def _needs_login(self, refusal: str) -> bool:
        if "permission denied" in refusal:
            return "token" not in self._metadata
        return any(words in refusal for words in _NEEDS_LOGIN)

    async def _log_in(self, login: Login) -> None:
        """Checking a password is slow work for etcd, so all callers wait for one attempt."""
        if self._logging_in is None or self._logging_in.done():
            self._logging_in = asyncio.create_task(self._authenticate(login))
            self._logging_in.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        await asyncio.shield(self._logging_in)

    async def _authenticate(self, login: Login) -> None:
        request = pb.AuthenticateRequest(name=login.user, password=login.password)
        self._is_logged_in = False
        self._metadata.pop("token", None)
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                reply = await self._send("Auth/Authenticate", request, pb.AuthenticateResponse)
        except GRPCError as error:
            # A password may be given ahead of `etcdctl auth enable`.
            if "authentication is not enabled" not in str(error.message):
                raise
        else:
            self._metadata["token"] = reply.token
        self._is_logged_in = True

    def _explain(self, error: Exception) -> str:
        if isinstance(error, GRPCError):
            text = str(error.message or error.status.name)[:200]
            return "; ".join([text, *(cure for words, cure in _CURES.items() if words in text)])
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{error}; check --etcd-ca"
        if isinstance(error, OSError) and not isinstance(error, _CUT_SHORT):
            return f"cannot connect ({error.strerror or type(error).__name__})"
        cure = "--etcd-certificate and --etcd-key" if self._is_secure else "for https://"
        return f"{str(error) or 'the connection was closed'}; if it lasts, check {cure}"
