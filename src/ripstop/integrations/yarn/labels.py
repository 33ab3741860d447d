"""A container's labels, from the ResourceManager's word alone."""

import hashlib
import re
import socket
from contextlib import suppress

from ripstop import rpc
from ripstop.hadoop import Configuration, ContainerId, YarnClient
from ripstop.hadoop.conf.credentials import uses_kerberos
from ripstop.integrations.yarn import YarnSetupError

_VALID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_DIGEST_LENGTH = 32
_READABLE_LENGTH = 63 - len("--") - _DIGEST_LENGTH
_ENCODED = re.compile(rf".*--[0-9a-f]{{{_DIGEST_LENGTH}}}")
_TIMEOUT = 30.0


def label_value(name: str) -> str:
    """The name itself if it can be. No two names share a value, whoever chose them."""
    if _VALID.fullmatch(name) and not _ENCODED.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_.]", "-", name)[:_READABLE_LENGTH].strip("-_.") or "x"
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{readable}--{digest[:_DIGEST_LENGTH]}"


def container_labels(yarn: YarnClient, container: ContainerId) -> dict[str, str]:
    """Only for a live container of this host. Raises `rpc.RpcError` or `YarnSetupError`."""
    node = yarn.container(container).node_id
    if not _is_this_host(node.host):
        raise YarnSetupError(f"YARN placed it on {node}, which is no address of this host")
    application = yarn.application(container.application)
    masters = {attempt.master_container for attempt in yarn.attempts(container.application)}
    return {
        "yarn/user": label_value(application.user),
        "yarn/queue": label_value(application.queue),
        "yarn/application": str(container.application),
        "yarn/type": label_value(application.type),
        "yarn/role": "master" if container in masters else "task",
    }


def connect_as_node_manager(conf: Configuration, account: str) -> YarnClient:
    """It waits a while for a ResourceManager that is restarting or failing over."""
    retry = rpc.RetryPolicy(attempts=None, max_delay=1.0, hedge_after=_TIMEOUT / 6)
    options = rpc.ProxyOptions(timeout=_TIMEOUT, retry=retry)
    if not uses_kerberos(conf):
        options["credentials"] = rpc.SimpleUser(account)
        return YarnClient.from_configuration(conf, **options)

    from ripstop.rpc.security import KerberosLogin

    principal = conf.require("yarn.nodemanager.principal", "a name such as nm/_HOST@REALM")
    keytab = conf.require("yarn.nodemanager.keytab", "the NodeManager's keytab")
    if (host := conf.get("yarn.nodemanager.hostname", "0.0.0.0")) != "0.0.0.0":
        principal = principal.replace("/_HOST", f"/{host.lower()}")
    return YarnClient.from_configuration(conf, login=KerberosLogin(principal, keytab), **options)


def _is_this_host(host: str) -> bool:
    for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM):
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.bind(address)
            return True
    return False
