"""Whom a server lets in, for whom they may act, and which protocols they may use."""

from collections.abc import Mapping

from ripstop.rpc.errors import AuthorizationError
from ripstop.rpc.security.access import EVERYONE, AccessList, GroupsOf, system_groups
from ripstop.rpc.security.issuer import TokenVerifier
from ripstop.rpc.security.kerberos import KerberosService
from ripstop.rpc.security.negotiation import (
    AuthMethod,
    KerberosMethod,
    SaslServerHandshake,
    TokenMethod,
)
from ripstop.rpc.security.protection import LevelsLike, Protection, as_levels
from ripstop.rpc.transport.caller import Caller, Peer
from ripstop.rpc.transport.handshake import SecurityPolicy, ServerHandshake

_META_PROTOCOL = "org.apache.hadoop.ipc.ProtocolMetaInfoPB"


class ServerSecurity(SecurityPolicy):
    """For `ServerBuilder.security`. Only the methods that are given are accepted.

    :param simple: believe whatever name a client claims, with no protection.
    :param protection: the levels to offer to clients with a token or Kerberos.
    :param proxy_users: for each user who may act for others: for whom, and from where.
    :param acls: who may use each protocol, by its name on the wire or ``*`` for the rest.
        If this is given, a protocol that it does not cover is closed to all.
    :param groups: gives a user's groups; asked only for lists that name groups.
    """

    def __init__(
        self,
        *,
        simple: bool = False,
        tokens: TokenVerifier | None = None,
        kerberos: KerberosService | None = None,
        protection: LevelsLike = Protection.AUTHENTICATION,
        proxy_users: Mapping[str, AccessList] | None = None,
        acls: Mapping[str, AccessList] | None = None,
        groups: GroupsOf = system_groups,
    ) -> None:
        self._levels = as_levels(protection)
        if tokens is None and kerberos is None:
            if not simple:
                raise ValueError("nobody could get in: give tokens, kerberos or simple=True")
            if Protection.AUTHENTICATION not in self._levels:
                raise ValueError("SIMPLE has no integrity or privacy: give tokens or kerberos")
        self._simple = simple
        self._tokens = tokens
        self._kerberos = kerberos
        self._proxy_users = dict(proxy_users or {})
        self._acls = None if acls is None else dict(acls)
        self._groups = groups

    def handshake(self, peer: Peer, *, sasl: bool) -> ServerHandshake:
        methods: list[AuthMethod] = []
        if self._tokens is not None:
            methods.append(TokenMethod(self._tokens, self._levels))
        if self._kerberos is not None:
            methods.append(KerberosMethod(self._kerberos, self._levels))
        return SaslServerHandshake(peer, methods, sasl=sasl, simple=self._simple)

    def authorize(self, caller: Caller, protocol: str) -> None:
        # Whoever issued a token has already decided for whom its holder may act.
        if caller.real_user is not None and caller.method != "TOKEN":
            self._authorize_proxy(caller.real_user, caller)
        if self._acls is None or (protocol == _META_PROTOCOL and protocol not in self._acls):
            return
        acl = self._acls.get(protocol, self._acls.get(EVERYONE))
        if acl is None:
            raise AuthorizationError(f"Protocol {protocol} has no access list, so it is closed")
        if not acl.admits_user(caller.user, self._groups):
            raise AuthorizationError(
                f"User {caller.user} is not authorized for protocol {protocol}"
            )
        if not acl.admits_host(caller.peer.address):
            raise AuthorizationError(
                f"Host {caller.peer} is not authorized for protocol {protocol}"
            )

    def _authorize_proxy(self, real_user: str, caller: Caller) -> None:
        rule = self._proxy_users.get(real_user)
        refusal = f"User: {real_user} is not allowed to impersonate {caller.user}"
        if rule is None or not rule.admits_user(caller.user, self._groups):
            raise AuthorizationError(refusal)
        if not rule.admits_host(caller.peer.address):
            raise AuthorizationError(f"{refusal} from {caller.peer}")
