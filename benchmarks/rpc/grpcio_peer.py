"""grpcio as a benchmark peer: ``client``, or ``server async|threads``."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import grpc
import uvloop
from google.protobuf.wrappers_pb2 import StringValue

from benchmarks.rpc.peer import take_orders

OPTIONS = [("grpc.enable_http_proxy", 0)]


def method_of(channel):
    return channel.unary_unary("/Echo/echo", StringValue.SerializeToString, StringValue.FromString)


@contextmanager
def blocking_method(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
        yield method_of(channel)


@asynccontextmanager
async def async_method(port):
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
        yield method_of(channel)


def listen(server, echo):
    handler = grpc.unary_unary_rpc_method_handler(
        echo, StringValue.FromString, StringValue.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("Echo", {"echo": handler})
    server.add_generic_rpc_handlers([service])
    return server.add_insecure_port("127.0.0.1:0")


def serve_in_threads():
    server = grpc.server(ThreadPoolExecutor(4))
    port = listen(server, lambda request, context: StringValue(value=request.value))
    server.start()
    print(port, flush=True)
    sys.stdin.read()


async def serve_async():
    async def echo(request, context):
        return StringValue(value=request.value)

    server = grpc.aio.server()
    port = listen(server, echo)
    await server.start()
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    if sys.argv[1] == "client":
        take_orders(blocking_method, async_method, uvloop.run)
    elif sys.argv[2] == "async":
        uvloop.run(serve_async())
    else:
        serve_in_threads()
