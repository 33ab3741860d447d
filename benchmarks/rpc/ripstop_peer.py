"""Ripstop as a benchmark peer: ``client``, or ``server inline|async|threads``.

The asyncio client runs on asyncio's own loop, or on uvloop with ``client uvloop``. With
``client failover`` it has a second address, and hedges as for a highly available service.
"""

import asyncio
import sys
from contextlib import asynccontextmanager, contextmanager

import uvloop
from google.protobuf.wrappers_pb2 import StringValue

from benchmarks.rpc.peer import take_orders
from ripstop import rpc


class Echo(rpc.Protocol, name="ripstop.benchmarks.Echo", version=1):
    # Java's peer borrows a service of Hadoop's that has a string each way; this is its method.
    @rpc.method(name="getGroupsForUser", idempotent=True)
    def echo(self, request: StringValue) -> StringValue: ...


class Inline:
    @rpc.inline
    def echo(self, request):
        return StringValue(value=request.value)


class Async:
    async def echo(self, request):
        return StringValue(value=request.value)


class Threads:
    def echo(self, request):
        return StringValue(value=request.value)


def get_proxy(port):
    if "failover" not in sys.argv:
        return rpc.get_proxy(Echo, f"127.0.0.1:{port}")
    # The first address always answers, so the second is never dialled.
    retry = rpc.RetryPolicy(attempts=None, hedge_after=10)
    return rpc.get_proxy(Echo, [f"127.0.0.1:{port}", f"localhost:{port}"], retry=retry)


@contextmanager
def blocking_method(port):
    with get_proxy(port) as proxy:
        yield proxy.echo


@asynccontextmanager
async def async_method(port):
    async with get_proxy(port) as proxy:
        yield proxy.echo.aio


def serve(handlers):
    service = {"inline": Inline, "async": Async, "threads": Threads}[handlers]()
    with rpc.ServerBuilder().add(Echo, service).listen("127.0.0.1:0").build() as server:
        print(server.address.port, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    if sys.argv[1] == "server":
        serve(sys.argv[2])
    else:
        run = uvloop.run if "uvloop" in sys.argv else asyncio.run
        take_orders(blocking_method, async_method, run)
