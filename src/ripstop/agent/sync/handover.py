"""Has a cluster take over a host's running workloads, while `up` still serves them."""

import socket
from collections.abc import Iterable
from contextlib import closing

from ripstop import rpc
from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.host.protection import directions_in
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import PollRequest
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.target import Target


async def hand_over_workloads(folder: StateFolder, target: Target, node: str) -> list[str]:
    """Returns what stands in the way, for each workload. Raises `rpc.RpcError`."""
    kept = KeptClaims(folder.claims)
    links = [link for _, link in socket.if_nameindex()]
    if not kept.running(links):
        return []
    hosts = rpc.get_proxy(HostsProtocol, list(target.addresses), **target.proxy_options)
    feed = rpc.get_proxy(FeedProtocol, list(target.addresses), **target.proxy_options)
    try:
        await kept.claim_again(hosts, node, links)
        share = await _share(feed, node)
    finally:
        rpc.stop_proxy(hosts)
        rpc.stop_proxy(feed)
    with closing(SavedState(folder, read_only=True)) as saved:
        had, has = _policed(saved.messages()), _policed(share)
    return [
        *kept.refusals.values(),
        *(
            f"{name}: no policy of the cluster's selects its {direction}; apply one there"
            for name in sorted(had.keys() & has.keys())
            for direction in sorted(had[name] - has[name])
        ),
    ]


async def _share(feed: FeedProtocol, node: str) -> Iterable[ToDataplane]:
    updates: list[bytes] = []
    request = PollRequest(node=node, snapshot=True)
    while True:
        response = await feed.poll.aio(request)
        updates = [] if response.page_expired else [*updates, *response.updates]
        request.next_page = response.next_page
        if not (response.page_expired or response.next_page):
            return map(ToDataplane.FromString, updates)


def _policed(share: Iterable[ToDataplane]) -> dict[str, set[str]]:
    updates = (m.workload_endpoint_update for m in share if m.HasField("workload_endpoint_update"))
    return {update.id.workload_id: directions_in(update.endpoint.tiers) for update in updates}
