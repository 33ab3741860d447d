"""What the Python peers have in common. Each peer is a process, driven through its pipes.

A server prints its port, and serves until its input ends. A client reads orders, one a line:
``STYLE PORT PAYLOAD_BYTES IN_FLIGHT SECONDS``. For each it opens one connection, checks one echo,
keeps that many calls in flight for that long, and prints the calls a second.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from google.protobuf.wrappers_pb2 import StringValue


def take_orders(blocking_method, async_method, run):
    """Each method is a context manager that takes a port and gives the method to call."""
    for order in sys.stdin:
        style, port, size, in_flight, seconds = order.split()
        load = StringValue(value="x" * int(size)), int(in_flight), float(seconds)
        if style == "async":
            rate = run(from_tasks(async_method(port), *load))
        else:
            rate = from_threads(blocking_method(port), *load)
        print(rate, flush=True)


def from_threads(connection, request, in_flight, seconds):
    def caller(_):
        calls = 0
        while time.perf_counter() < end:
            echo(request)
            calls += 1
        return calls

    with connection as echo, ThreadPoolExecutor(in_flight) as threads:
        assert echo(request) == request
        start = time.perf_counter()
        end = start + seconds
        return sum(threads.map(caller, range(in_flight))) / (time.perf_counter() - start)


async def from_tasks(connection, request, in_flight, seconds):
    async def caller():
        calls = 0
        while time.perf_counter() < end:
            await echo(request)
            calls += 1
        return calls

    async with connection as echo:
        assert await echo(request) == request
        start = time.perf_counter()
        end = start + seconds
        calls = await asyncio.gather(*(caller() for _ in range(in_flight)))
        return sum(calls) / (time.perf_counter() - start)
