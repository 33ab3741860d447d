import socket
from ipaddress import ip_address

from ripstop.agent.listeners import Listeners
from tests.agent.test_failsafes import listening
from tests.support.host import run


def test_dockers_ports_are_known_without_its_proxy(host):
    run(
        "iptables -t nat -N DOCKER && iptables -t nat -A DOCKER -i docker0 -j RETURN && "
        "iptables -t nat -A DOCKER -p tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80"
    )
    with listening("dockerd", 8080), listening("dockerd", 2375):
        found = {(each.protocol, each.port): owner for each, owner in Listeners().current()}
    assert found[socket.IPPROTO_TCP, 8080].forwards_to == (ip_address("172.17.0.2"), 80)
    assert found[socket.IPPROTO_TCP, 2375].forwards_to is None
