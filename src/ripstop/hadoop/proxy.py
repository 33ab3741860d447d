"""A proxy for any protocol, with the cluster's addresses, failover, Kerberos and tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar, Unpack

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import ConfiguredService, Location, Service, find_service
from ripstop.rpc.calls.retry import DEFAULT_RETRY
from ripstop.rpc.serialization.engine import MethodSpec

if TYPE_CHECKING:
    from ripstop.rpc.security import KerberosLogin

ProtocolT = TypeVar("ProtocolT", bound=rpc.Protocol)

HEDGE_AFTER = 5.0
# With pauses of up to a second, about as long as Java's client keeps dialling.
_ATTEMPTS_AT_ONE_SERVER = 16

MAX_OUTAGE = 15 * 60
"""Seconds that a running job bears without an active ResourceManager, as long as Java's does."""

OUTAGE_ERRORS = (ConnectionError, rpc.DeadlineExceededError, rpc.StandbyError, rpc.RetriableError)


class _AllActivePolicy(rpc.RetryPolicy):
    """Each of several active servers would run an `at_most_once` call once."""

    def hedges(self, method: MethodSpec) -> bool:
        return method.idempotent


def get_proxy(
    protocol: type[ProtocolT],
    service: Service | str | None = None,
    *,
    conf: Configuration | None = None,
    address: str | None = None,
    login: KerberosLogin | None = None,
    **options: Unpack[rpc.ProxyOptions],
) -> ProtocolT:
    """As `rpc.get_proxy`, but set up from `conf`, by default the files in HADOOP_CONF_DIR.

    :param service: who speaks the protocol: hdfs, yarn, yarn-admin, tracker, ha, or a
        `ConfiguredService`. For Hadoop's own protocols the name on the wire tells.
    :param address: other servers than the configured ones, or another HDFS name service.
    :param login: a keytab or ticket cache, instead of the default ticket cache.
    """
    found = find_service(service, protocol.spec.name, address)
    location = configure(conf or Configuration.load(), found, address, login, options)
    one_active = not isinstance(found, ConfiguredService)
    options.setdefault("retry", retry_policy(len(location.addresses), one_active=one_active))
    return rpc.get_proxy(protocol, location.addresses, **options)


def configure(
    conf: Configuration,
    service: Service,
    address: str | None,
    login: KerberosLogin | None,
    options: rpc.ProxyOptions,
) -> Location:
    """Finds the servers, and adds credentials to `options` unless it has some."""
    location = service.locate(conf, address)
    if "credentials" not in options:
        # Imported here, so that a program which passes addresses never loads SASL.
        from ripstop.hadoop.conf.credentials import credentials_for

        options["credentials"] = credentials_for(conf, service, location, login)
    return location


def retry_policy(
    servers: int, *, wait_for_restart: bool = True, one_active: bool = True
) -> rpc.RetryPolicy:
    """Goes round several servers until the deadline, since all are standby during a failover."""
    if servers > 1:
        kind = rpc.RetryPolicy if one_active else _AllActivePolicy
        return kind(attempts=None, max_delay=1.0, hedge_after=HEDGE_AFTER)
    if not wait_for_restart:
        return DEFAULT_RETRY
    return rpc.RetryPolicy(
        attempts=_ATTEMPTS_AT_ONE_SERVER, max_delay=1.0, until_deadline=(rpc.RetriableError,)
    )
