"""Getting, renewing and cancelling delegation tokens, which HDFS and YARN do alike."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from ripstop import rpc
from ripstop.hadoop import delegation_pb2 as pb
from ripstop.hadoop.fields import read_text
from ripstop.hadoop.service_client import ServiceClient

if TYPE_CHECKING:
    from ripstop.rpc.security import Token


class DelegationTokenProtocol(rpc.Protocol):
    @rpc.method(idempotent=True)
    def get_delegation_token(
        self, request: pb.GetDelegationTokenRequest
    ) -> pb.GetDelegationTokenResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def renew_delegation_token(
        self, request: pb.RenewDelegationTokenRequest
    ) -> pb.RenewDelegationTokenResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def cancel_delegation_token(
        self, request: pb.CancelDelegationTokenRequest
    ) -> pb.CancelDelegationTokenResponse:
        raise NotImplementedError


ProtocolT = TypeVar("ProtocolT", bound=DelegationTokenProtocol)


class DelegationTokenClient(ServiceClient[ProtocolT]):
    async def get_delegation_token(self, renewer: str = "") -> Token:
        """A token for the caller, with its service named as Hadoop's clients look for it.

        :param renewer: the user who may renew it; for a YARN job, the ResourceManager's.
        """
        request = pb.GetDelegationTokenRequest(renewer=renewer)
        reply = await self._call(self._proxy.get_delegation_token, request)
        if not reply.HasField("token"):
            raise rpc.AuthenticationError(f"{self.address} has no security, so it issues no tokens")
        use_ip = self._conf.get_bool("hadoop.security.token.service.use_ip")
        service = await self._in_thread(lambda: self._location.token_service(use_ip=use_ip))
        return read_token(reply.token, service)

    async def renew_delegation_token(self, token: Token) -> datetime:
        """Returns when the token now expires. Only its renewer may ask."""
        request = pb.RenewDelegationTokenRequest(token=write_token(token))
        reply = await self._call(self._proxy.renew_delegation_token, request)
        return datetime.fromtimestamp(reply.new_expiry_time / 1000, UTC)

    async def cancel_delegation_token(self, token: Token) -> None:
        """Its owner or its renewer may ask."""
        request = pb.CancelDelegationTokenRequest(token=write_token(token))
        await self._call(self._proxy.cancel_delegation_token, request)


def read_token(message: pb.Token, service: str = "") -> Token:
    from ripstop.rpc.security import Token

    service = service or read_text(message.service)
    return Token(message.identifier, message.password, read_text(message.kind), service)


def write_token(token: Token) -> pb.Token:
    return pb.Token(
        identifier=token.identifier, password=token.password, kind=token.kind, service=token.service
    )
