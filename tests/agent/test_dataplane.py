"""The loop as the controller link and the Felix driver use it."""

import asyncio
import errno
import threading
from contextlib import asynccontextmanager, suppress
from unittest import mock

import pytest

from ripstop.agent.dataplane import Dataplane, DataplaneError
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.reconciler import Reconciler
from tests.support.host import dropped, passes, run
from tests.support.updates import IN_SYNC, OPEN_PROFILE, remove_workload, workload


@asynccontextmanager
async def running(**settings):
    reports = []
    dataplane = Dataplane(DataplaneSettings(**settings), reports.append)
    task = asyncio.create_task(dataplane.run())
    try:
        async with asyncio.timeout(60):
            yield dataplane, reports
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_a_batch_is_done_when_enforced_and_not_before_in_sync(host):
    a = host.plumb("a", 1)
    async with running() as (dataplane, reports):
        early = dataplane.submit([OPEN_PROFILE, a.update()])
        await until(lambda: dataplane.health.backend)
        assert not early.done() and host.routes() == {}
        await dataplane.submit([IN_SYNC])
        assert early.done() and dataplane.health.in_sync
        assert reports[0].workload_endpoint_status_update.status.status == "up"
        assert dataplane.statuses() == reports
        assert passes(host.outside, a)

        b = host.plumb("b", 2)
        await dataplane.submit([b.update(), remove_workload("a")])
        assert passes(host.outside, b) and dropped(a, b)
        assert [m.workload_endpoint_status_update.id.workload_id for m in dataplane.statuses()] == [
            "b"
        ]
    assert passes(host.outside, b) and dropped(a, b)
    assert dataplane.submit([]).cancelled()


async def test_the_kernels_news_and_tampering_need_no_message(host):
    async with running(check_interval=0.05) as (dataplane, reports):
        await dataplane.submit([OPEN_PROFILE, workload("a", "calia", ["10.0.0.1"]), IN_SYNC])
        a = host.plumb("a", 1)
        await until(lambda: reports[-1].workload_endpoint_status_update.status.status == "up")
        run("nft flush ruleset")
        await until(lambda: dataplane.health.repairs)
        assert passes(a, host.itself) and dropped(a, host.itself, spoof="10.0.0.2")


@pytest.mark.parametrize("backend", ["nftables", "iptables-nft"])
async def test_flushed_rules_do_not_wait_for_a_check(host, backend):
    async with running(backend=backend, check_interval=3600) as (dataplane, _):
        a = host.plumb("a", 1)
        await dataplane.submit([OPEN_PROFILE, a.update(), IN_SYNC])
        run("nft flush ruleset")
        await until(lambda: dataplane.health.repairs)
        assert dropped(a, host.itself, spoof="10.0.0.2")


async def test_a_failing_kernel_is_retried_and_shows_in_health(host):
    async with running() as (dataplane, _):
        with mock.patch.object(
            Reconciler, "apply", side_effect=OSError(errno.EIO, "broken")
        ) as apply:
            enforced = dataplane.submit([IN_SYNC])
            await until(lambda: apply.call_count >= 3)
            assert not enforced.done() and "broken" in dataplane.health.problem
        await enforced
        assert dataplane.health.healthy


async def test_slow_kernel_work_leaves_the_event_loop_free(host):
    entered, released = threading.Event(), threading.Event()
    real = Reconciler.apply

    def slow(kernel):
        entered.set()
        released.wait(60)
        return real(kernel)

    async with running() as (dataplane, _):
        with mock.patch.object(Reconciler, "apply", slow):
            first = dataplane.submit([IN_SYNC])
            await until(entered.is_set)
            second = dataplane.submit([OPEN_PROFILE])
            assert not first.done()
            first.cancel()
            released.set()
            await second


async def test_a_dataplane_that_cannot_start_says_why(host):
    host.start()
    dataplane = Dataplane(DataplaneSettings())
    waiting = dataplane.submit([IN_SYNC])
    with pytest.raises(DataplaneError, match=r"running here \(process \d+\); stop it first"):
        await dataplane.run()
    assert waiting.cancelled()
