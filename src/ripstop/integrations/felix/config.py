"""Felix's configuration as our settings. It sends only what was set, so its defaults are here."""

from collections.abc import Mapping
from typing import Any, cast

from ripstop.host.failsafes import PRESETS, Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.messages import dataplane_pb2 as pb

_IPTABLES = {"auto": "iptables", "nft": "iptables-nft", "legacy": "iptables-legacy"}
_TRUE = ("true", "1", "yes", "y", "t")

# The rest describe Calico's tunnels, pools and services, which the driver leaves alone.
_ENFORCED = ("in_sync", "ipset_", "profile_", "policy_", "host_endpoint_", "workload_endpoint_")


class FelixConfig:
    """Raises ValueError for a value that it cannot follow."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = {name.lower(): value.strip() for name, value in values.items()}
        mode = self._word("NFTablesMode", "auto")
        iptables = _IPTABLES.get(self._word("IptablesBackend", "auto"), "iptables")
        mask = "NftablesMarkMask" if mode == "enabled" else "IptablesMarkMask"
        self._floating_ips = self._word("FloatingIPs", "disabled") == "enabled"
        self.settings = DataplaneSettings(
            backend={"enabled": "nftables", "disabled": iptables}.get(mode, "auto"),
            interface_prefixes=self._list("InterfacePrefix") or ("cali",),
            failsafe_preset="none",
            failsafe_inbound=self._failsafes("FailsafeInboundHostPorts", PRESETS["calico"].inbound),
            failsafe_outbound=self._failsafes(
                "FailsafeOutboundHostPorts", PRESETS["calico"].outbound
            ),
            workload_to_host=cast(Any, self._word("DefaultEndpointToHostAction", "drop")),
            transit=True,
            mark_mask=int(self._word(mask, "0xffff0000"), 0),
            cut_established=False,
            flow_log="off",
            vxlan_port=int(self._word("VXLANPort", "4789")),
            drop_workload_vxlan=self._word("AllowVXLANPacketsFromWorkloads", "") not in _TRUE,
            drop_workload_ipip=self._word("AllowIPIPPacketsFromWorkloads", "") not in _TRUE,
        )

    def _word(self, name: str, default: str) -> str:
        return self._values.get(name.lower(), "").lower() or default

    def _list(self, name: str) -> tuple[str, ...]:
        items = self._values.get(name.lower(), "").split(",")
        return tuple(filter(None, map(str.strip, items)))

    def _failsafes(self, name: str, default: tuple[Failsafe, ...]) -> tuple[Failsafe, ...]:
        if not self._list(name):
            return default
        if self._word(name, "") == "none":
            return ()
        return tuple(map(Failsafe.parse, self._list(name)))

    def select(self, messages: list[pb.ToDataplane]) -> list[pb.ToDataplane]:
        """The messages to enforce, less the floating addresses that Felix would ignore."""
        chosen = [m for m in messages if (m.WhichOneof("payload") or "").startswith(_ENFORCED)]
        for message in chosen:
            if message.HasField("workload_endpoint_update") and not self._floating_ips:
                update = message.workload_endpoint_update
                if update.id.orchestrator_id != "openstack":
                    del update.endpoint.ipv4_nat[:]
                    del update.endpoint.ipv6_nat[:]
        return chosen
