from contextlib import ExitStack, closing

import pytest

from ripstop.host.state import DesiredState
from ripstop.kernel.firewall import open_firewall
from tests.support.desired import addresses, allow_everything
from tests.support.peers import program
from tests.support.wire import Wire


@pytest.fixture(
    params=["nftables", "iptables-nft", pytest.param("iptables-legacy", marks=pytest.mark.heavy)]
)
def backend(request):
    if request.param != "nftables":
        program(f"{request.param}-restore")
        program("ipset")
    return request.param


@pytest.fixture
def wire(netns):
    """Four workload interfaces, two uplinks, and a host at 192.0.2.1 and 2001:db8::1."""
    with closing(Wire()) as wire:
        links = {f"cali{number}": addresses(number) for number in range(1, 5)}
        links |= {"eth0": ["10.9.0.0/16", "fd09::/16"], "eth1": ["10.8.0.0/16", "fd08::/16"]}
        wire.add(links, own=["192.0.2.1/32", "2001:db8::1/128"])
        yield wire


@pytest.fixture
def start(netns, backend):
    """Opens a firewall, as an agent would that has just started."""
    with ExitStack() as stack:
        yield lambda desired: stack.enter_context(closing(open_firewall(backend, desired)))


@pytest.fixture
def desired():
    desired = DesiredState()
    allow_everything(desired)
    return desired


@pytest.fixture
def firewall(start, desired):
    return start(desired)
