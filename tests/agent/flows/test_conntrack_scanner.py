"""What the table of connections adds to the log."""

import socket
import subprocess

from ripstop.agent.flows.conntrack_scanner import ConntrackScanner
from ripstop.agent.flows.lookups import LookupsCache
from ripstop.flows.record import FlowEnd
from ripstop.kernel.sysctls import Sysctls
from ripstop.kernel.traffic import ACCOUNTING

TRACKING = "table ip t { chain c { type filter hook output priority 0; ct state new accept; }; }"
CLIENT, SERVER = "10.0.0.1", "10.0.0.2"


async def test_an_idle_connection_is_reported_until_it_has_ended(netns):
    subprocess.run(["nft", "-f", "-"], input=TRACKING, text=True, check=True)
    subprocess.run(["ip", "route", "add", "local", "10.0.0.0/24", "dev", "lo"], check=True)
    Sysctls(netns).write(ACCOUNTING, "1")
    lookups, heard = LookupsCache("a"), []
    lookups.workloads[socket.inet_aton(CLIENT)] = FlowEnd(CLIENT, "shop/web", "Pod")
    sweep = ConntrackScanner(lookups, lambda _flow, _way, *counts: heard.append(counts[:2]))

    with (
        socket.create_server((SERVER, 80)) as server,
        socket.create_connection((SERVER, 80), source_address=(CLIENT, 0)),
        server.accept()[0],
    ):
        await sweep.once()
        await sweep.once()
        assert heard == [(1, 3), (1, 0)]
    await sweep.once()
    await sweep.once()
    [(connections, last_packets)] = heard[2:]
    assert connections == 1
    assert last_packets
