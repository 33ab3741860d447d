"""Tells the bridges of Docker, libvirt and the like from those that lead to other machines."""

import re
from collections import defaultdict
from collections.abc import Collection

from ripstop.host.interfaces import Bridge
from ripstop.kernel.links import Link

# By the bridge's name, or where its user has chosen that, by the names of all its ports.
_NAMES = {
    Bridge.DOCKER: (r"docker(0|_gwbridge)|br-[0-9a-f]{12}", r"veth[0-9a-f]{7}"),
    Bridge.LIBVIRT: (r"virbr\d+", r"vnet\d+"),
    Bridge.CONTAINERS: (r"(cni-podman|podman|lxcbr|lxdbr|incusbr|nerdctl|mpqemubr)\d+", r"$^"),
}


def find_bridges(links: Collection[Link]) -> dict[str, Bridge]:
    ports = defaultdict(list)
    for link in links:
        ports[link.master].append(link.name)
    bridges = (link for link in links if link.kind == "bridge")
    return {link.name: _kind(link.name, ports[link.index]) for link in bridges}


def _kind(name: str, ports: list[str]) -> Bridge:
    for kind, (own, of_ports) in _NAMES.items():
        if re.fullmatch(own, name) or (ports and all(re.fullmatch(of_ports, p) for p in ports)):
            return kind
    return Bridge.OTHER
