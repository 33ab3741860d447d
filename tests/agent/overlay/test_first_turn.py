from contextlib import closing

from ripstop.agent.engine import Engine
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.host.updates import decode
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.support.host import Host

SHARE = [
    ToDataplane(pool_update={"id": "p", "pool": {"cidr": "10.8.0.0/16", "vxlan_mode": "Always"}}),
    ToDataplane(host_update={"hostname": "far", "ipv4_addr": "192.0.2.2"}),
    ToDataplane(route_update={"dst": "10.8.0.64/26", "dst_node_name": "far"}),
    ToDataplane(in_sync={}),
]


def test_the_turn_that_makes_the_tunnel_also_routes_through_it(netns):
    settings = DataplaneSettings(node="here", addresses=("192.0.2.1",))
    with Host() as host, closing(Engine(settings)) as engine:
        assert engine.turn(decode(SHARE, settings.interface_prefixes)).enforced
        tunnel = host.net.links.get(OVERLAY_DEVICE).index
        assert ("10.8.0.64/26", tunnel) in {(r.destination, r.index) for r in host.net.routes.all()}
