"""Finds the range in which kube-proxy expects pods. It masquerades every other source."""

from collections.abc import Iterable
from ipaddress import IPv4Network, ip_network

import yaml

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import NODES


async def cluster_cidr(api: Api) -> tuple[IPv4Network | None, bool]:
    """kube-proxy's own setting, and True; or else as much of the range as the nodes have got."""
    settings = await api.config_map("kube-system", "kube-proxy")
    try:
        config = yaml.safe_load(settings.get("config.conf", "")) or {}
        if stated := _ipv4((config.get("clusterCIDR") or "").split(",")):
            return stated[0], True
    except (yaml.YAMLError, AttributeError, ValueError) as error:
        raise KubernetesError(
            f"cannot read clusterCIDR in the ConfigMap kube-system/kube-proxy ({error}); "
            "correct it, or apply an IPPool"
        ) from error
    given = [
        net
        async for page in api.pages(NODES)
        for node in page.items
        for net in _ipv4(node.get("spec", {}).get("podCIDRs") or ())
    ]
    if not given:
        return None, False
    around = given[0]
    while not all(net.subnet_of(around) for net in given):
        around = around.supernet()
    return around, False


def _ipv4(texts: Iterable[str]) -> list[IPv4Network]:
    nets = (ip_network(text.strip(), strict=False) for text in texts if text.strip())
    return [net for net in nets if isinstance(net, IPv4Network)]
