"""From what a host should enforce to rules for nftables or iptables. Pure."""
