"""Choosing how to authenticate, as Hadoop's client does from its files and environment."""

import os
from dataclasses import dataclass

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.job_tokens import JobTokens
from ripstop.hadoop.conf.services import Location, Service
from ripstop.rpc.security import KerberosAuth, KerberosLogin, Protection, TokenAuth
from ripstop.rpc.security.principals import AuthToLocal, Principal
from ripstop.rpc.transport.handshake import ClientHandshake


@dataclass(frozen=True)
class JobCredentials(rpc.Credentials):
    """At each new connection, the job's token if it has one and the server takes tokens."""

    tokens: JobTokens
    otherwise: rpc.Credentials | None
    protection: tuple[Protection, ...]
    allow_simple: bool

    def handshake(self, address: rpc.Address, protocol: str) -> ClientHandshake:
        return self.current().handshake(address, protocol)

    def current(self) -> rpc.Credentials:
        if token := self.tokens.current():
            return TokenAuth(
                token,
                protection=self.protection,
                allow_simple=self.allow_simple,
                fallback=self.otherwise,
            )
        assert self.otherwise, "there was a token at the start, and the last one is kept"
        return self.otherwise


def credentials_for(
    conf: Configuration, service: Service, location: Location, login: KerberosLogin | None = None
) -> rpc.Credentials:
    """The job's token for this service, unless a login is given; else Kerberos or a plain name."""
    kerberos = uses_kerberos(conf)
    if login and not kerberos:
        raise conf.error(
            "hadoop.security.authentication", "is simple, so a Kerberos login would go unused"
        )

    def own() -> rpc.Credentials:
        if not kerberos:
            return simple_user()
        return kerberos_auth(conf, _server_principal(conf, location.principal_key), login)

    if login or not service.token_kind:
        return own()
    tokens = JobTokens(conf, service.token_kind, location)
    if not tokens.may_appear:
        return own()
    try:
        otherwise = own()
    except ValueError:
        # A job with a token need not know the server's principal.
        if not tokens.current():
            raise
        otherwise = None
    return JobCredentials(tokens, otherwise, protection(conf), _may_fall_back(conf))


def _server_principal(conf: Configuration, key: str) -> str:
    if not key:
        raise ValueError(
            "Kerberos needs the server's name for this protocol: say which service speaks it "
            "(--service, or --server-principal), or set hadoop.security.authentication=simple"
        )
    # HDFS's default pattern is *, which would let any principal of the realm pose as the NameNode.
    return conf.get(f"{key}.pattern") or conf.require(key, "a name such as service/_HOST@REALM")


def uses_kerberos(conf: Configuration) -> bool:
    key = "hadoop.security.authentication"
    method = conf.get(key)
    if method.lower() not in ("simple", "kerberos"):
        raise conf.error(key, f"is {method!r}; write simple or kerberos")
    return method.lower() == "kerberos"


def simple_user() -> rpc.SimpleUser:
    user = rpc.SimpleUser()
    return rpc.SimpleUser(other, real_user=user.name) if (other := _proxy_user()) else user


def user_name(conf: Configuration, login: KerberosLogin | None) -> str:
    """What the cluster will call this process, as far as it can be told from here."""
    if _proxy_user() or not uses_kerberos(conf):
        return simple_user().name
    try:
        principal = (login or KerberosLogin()).identity().principal
    except rpc.AuthenticationError:
        if login:
            raise
        return simple_user().name  # a job has only tokens, and YARN has set its USER
    rules = conf.get("hadoop.security.auth_to_local", "DEFAULT")
    return AuthToLocal(rules, Principal.parse(principal).realm or "").user(principal)


def kerberos_auth(
    conf: Configuration, server_principal: str, login: KerberosLogin | None
) -> KerberosAuth:
    return KerberosAuth(
        server_principal,
        login or KerberosLogin(),
        protection=protection(conf),
        proxy_user=_proxy_user(),
        allow_simple=_may_fall_back(conf),
    )


def protection(conf: Configuration) -> tuple[Protection, ...]:
    key = "hadoop.rpc.protection"
    try:
        return Protection.parse(conf.get(key))
    except ValueError:
        raise conf.error(
            key, f"is {conf.get(key)!r}; write authentication, integrity or privacy"
        ) from None


def _proxy_user() -> str | None:
    return os.environ.get("HADOOP_PROXY_USER") or None


def _may_fall_back(conf: Configuration) -> bool:
    return conf.get_bool("ipc.client.fallback-to-simple-auth-allowed")
