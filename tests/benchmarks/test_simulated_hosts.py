"""The scale benchmark's hosts are built from the agent's own parts, and must keep up with them."""

import asyncio
from contextlib import suppress

from benchmarks.scale.hosts import SimulatedHost
from ripstop.controller.store.sqlite import SqliteStore
from tests.support.controller import serving


async def test_a_simulated_host_follows_a_controller(tmp_path):
    store = SqliteStore(tmp_path / "store.db")
    try:
        async with serving(store) as (_, address), asyncio.timeout(60):
            host = SimulatedHost("a", address, has_login=True)
            running = asyncio.create_task(host.run())
            while host.needs_snapshot and not running.done():
                await asyncio.sleep(0.02)
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running
    finally:
        await store.close()
    assert not host.needs_snapshot
