import asyncio

import pytest

from ripstop import rpc
from tests.support.rpc_demo import TIMEOUT, Demo, DemoService, builder


@pytest.fixture
def service():
    service = DemoService()
    yield service
    service.gate.set()


@pytest.fixture
def start(service):
    """Starts what a builder describes, and stops it after the test."""
    servers = []

    def start(described):
        servers.append(described.build().start())
        return servers[-1]

    yield start
    service.gate.set()
    for server in servers:
        server.stop(grace=0)


@pytest.fixture
def demo_server(start, service):
    return start(builder(service))


@pytest.fixture
def demo(demo_server):
    with rpc.get_proxy(Demo, demo_server.address, timeout=TIMEOUT) as proxy:
        yield proxy


@pytest.fixture(params=["blocking", "future", "asyncio"])
def invoke(request):
    """Makes a call in each of the three styles."""
    with asyncio.Runner() as runner:
        yield {
            "blocking": lambda method, argument: method(argument),
            "future": lambda method, argument: method.future(argument).result(),
            "asyncio": lambda method, argument: runner.run(method.aio(argument)),
        }[request.param]
