"""WireGuard between the hosts: this host's keys, its peers, and the routes into the tunnel."""
