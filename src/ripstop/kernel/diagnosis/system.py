"""Privileges, kernel features and sysctls."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from ripstop.host.addresses import pack
from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.host.workloads import Workload, WorkloadID
from ripstop.kernel import wireguard
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.diagnosis.finding import Finding, Level
from ripstop.kernel.firewall import open_firewall
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP

_CAP_NET_ADMIN = 1 << 12
_FORWARDING = {"IPv4": "ipv4/ip_forward", "IPv6": "ipv6/conf/all/forwarding"}
_NEARLY_FULL = 0.9


def check_privileges() -> Finding:
    [held] = re.findall(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    if int(held, 16) & _CAP_NET_ADMIN:
        return Finding("privileges", Level.OK, "may manage the network")
    return Finding("privileges", Level.PROBLEM, "CAP_NET_ADMIN is missing", "run as root")


def check_features(backend: str, settings: DataplaneSettings) -> list[Finding]:
    """Uses each one in a throw-away namespace, since a module's presence proves little."""
    try:
        scratch = NetNamespace.create()
    except OSError as error:
        text = f"cannot make a network namespace to try the kernel in: {error}"
        return [Finding("namespaces", Level.WARNING, text, "run as root, with CAP_SYS_ADMIN")]
    firewall_cure = (
        "install iptables and ipset, and run: modprobe -a ip_set xt_set nf_conntrack"
        if backend.startswith("iptables")
        else "run: modprobe -a nf_tables nft_ct nft_fib_ipv4 nft_fib_ipv6"
    )
    with scratch, scratch.entered():
        return [
            _attempt("firewall", lambda: _try_firewall(backend, settings), firewall_cure),
            _attempt("conntrack", _try_conntrack, "run: modprobe nf_conntrack_netlink"),
            _attempt("veth", _try_veth, "run: modprobe veth"),
            _check_wireguard(),
        ]


def _attempt(check: str, probe: Callable[[], str], cure: str) -> Finding:
    try:
        return Finding(check, Level.OK, probe())
    except OSError as error:
        return Finding(check, Level.PROBLEM, str(error), cure)


def _try_firewall(backend: str, settings: DataplaneSettings) -> str:
    desired = DesiredState(settings)
    endpoint = Workload(
        WorkloadID("", "", ""), settings.interface_prefixes[0], (pack("192.0.2.1"),), active=True
    )
    desired.set_workload(endpoint)
    with closing(open_firewall(backend, desired)) as firewall:
        firewall.commit()
        return f"{firewall.backend} takes our rules"


def _try_conntrack() -> str:
    with closing(Conntrack()) as conntrack:
        conntrack.delete_addresses(["192.0.2.1"])
    return "connections can be revoked"


def _try_veth() -> str:
    with Network() as network:
        network.links.add_veth("near", "far")
    return "workloads can be given interfaces"


def _check_wireguard() -> Finding:
    """Its lack is no problem by itself. The agent says when it is one."""
    try:
        with Network() as network:
            wireguard.add_device(network.links, "trial")
    except OSError as error:
        return Finding("wireguard", Level.OK, f"only encryption needs it, but {error.strerror}")
    return Finding("wireguard", Level.OK, "this host can encrypt")


def check_sysctls() -> Iterator[Finding]:
    with Network() as network:
        ours = (route for route in network.routes.all() if route.protocol == RIPSTOP)
        in_use = {"IPv6" if ":" in route.destination else "IPv4" for route in ours}
        for family, path in _FORWARDING.items():
            yield _check_forwarding(network, family, path, family in in_use)
        if network.sysctls.exists("netfilter/nf_conntrack_count"):
            used = int(network.sysctls.read("netfilter/nf_conntrack_count"))
            limit = int(network.sysctls.read("netfilter/nf_conntrack_max"))
            if limit and used >= _NEARLY_FULL * limit:
                text = f"{used} of {limit} entries are in use; a full table drops new connections"
                cure = f"run: sysctl -w net.netfilter.nf_conntrack_max={2 * limit}"
                yield Finding("conntrack", Level.WARNING, text, cure)


def _check_forwarding(network: Network, family: str, path: str, needed: bool) -> Finding:
    if not network.sysctls.exists(path):
        text = f"this kernel has no {family}, so workloads cannot use it"
        return Finding("forwarding", Level.WARNING, text, "boot without ipv6.disable=1")
    if network.sysctls.read(path) != "0":
        return Finding("forwarding", Level.OK, f"{family} forwarding is on")
    cure = f"run: sysctl -w net.{path.replace('/', '.')}=1, and keep it so in /etc/sysctl.d"
    if needed:
        text = f"{family} forwarding is off, so workloads reach nothing but this host"
        return Finding("forwarding", Level.PROBLEM, text, cure)
    text = f"{family} forwarding is off; the agent turns it on for its first {family} workload"
    return Finding("forwarding", Level.OK, text)
