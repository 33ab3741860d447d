"""Which name servers a workload is told of."""

from pathlib import Path

from ripstop.agent.names.domains import ZONE
from ripstop.agent.names.servers import HOST_FILES, ResolvConf, is_routable, read_resolv_conf
from ripstop.messages.hosts_pb2 import Claim
from ripstop.rules.dns import RESOLVER


def host_resolv_conf(files: tuple[Path, ...] = HOST_FILES) -> ResolvConf:
    """The host's name servers, without those that another network namespace cannot reach."""
    for found in map(read_resolv_conf, files):
        if nameservers := tuple(filter(is_routable, found.nameservers)):
            return found._replace(nameservers=nameservers)
    return ResolvConf()


def workload_resolv_conf(claim: Claim) -> ResolvConf:
    """Its namespace is searched first, so that `db` is not taken for a machine beside the host."""
    address = RESOLVER[6 if all(":" in each for each in claim.addresses) else 4]
    search = read_resolv_conf(HOST_FILES[0]).search
    return ResolvConf((address,), (f"{claim.key.namespace.lower()}.{ZONE}", *search))
