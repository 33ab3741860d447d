"""Takes a proxy's calls through retries and failover (Hadoop's RetryInvocationHandler)."""

import asyncio
import math
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from ripstop.plumbing.backoff import Backoff
from ripstop.rpc.calls.retry import RetryAction, RetryPolicy
from ripstop.rpc.client.background import background
from ripstop.rpc.client.channel import Channel
from ripstop.rpc.client.client import Client
from ripstop.rpc.client.connection import Call, FutureReply, Overdue
from ripstop.rpc.client.dial import ConnectionId
from ripstop.rpc.errors import (
    AuthenticationError,
    ConnectError,
    ConnectionLostError,
    RemoteError,
    RpcError,
)
from ripstop.rpc.serialization.engine import MethodSpec, Stub
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.headers import MAX_CALL_ID, RpcKind


@dataclass(frozen=True, slots=True)
class CallOptions:
    timeout: float
    retry: RetryPolicy
    caller_context: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf):
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout}")


class Invoker:
    def __init__(self, kind: RpcKind, targets: Sequence[ConnectionId], client: Client) -> None:
        self._kind = kind
        self._client = client
        self._channels = [client.acquire(target, self) for target in targets]
        self._current = self._channels[0]
        self._closed = False

    @property
    def address(self) -> Address:
        return self._current.address

    def close(self) -> None:
        self._closed = True
        for channel in self._channels:
            self._client.release(channel, self)

    def prepare(self, method: MethodSpec, body: bytes, options: CallOptions) -> Call:
        if self._closed or self._client.closed:
            raise RpcError(f"cannot call {method}: the proxy has been stopped")
        now = time.monotonic()
        deadline = now + options.timeout
        call_id = next(self._client.call_ids) & MAX_CALL_ID
        call = Call(call_id, method, self._kind, body, options.caller_context, deadline, deadline)
        if options.retry.attempt_timeout is not None:
            _limit_attempt(call, options.retry, now)
        if options.retry.hedge_after is not None and len(self._channels) > 1:
            call.hedge_after = min(options.retry.hedge_after, options.timeout / len(self._channels))
        return call

    def invoke(self, call: Call, stub: Stub, policy: RetryPolicy) -> Any:
        hedged = call.hedge_after < math.inf and policy.hedges(call.method)
        # On the futures' thread, which is where their callbacks run, it would wait for itself.
        if hedged and not background.in_future_loop():
            return self._invoke_hedged_blocking(call, stub, policy)
        while True:
            channel = self._current
            try:
                return stub.decode(channel.call(call))
            except RpcError as error:
                time.sleep(self._plan_retry(call, channel, error, policy))
                if self._closed or self._client.closed:
                    raise

    async def invoke_async(self, call: Call, stub: Stub, policy: RetryPolicy) -> Any:
        if call.hedge_after < math.inf and policy.hedges(call.method):
            return await self._invoke_hedged_async(call, stub, policy)
        while True:
            channel = self._current
            try:
                connection, reply = channel.start(call) or await channel.dial_and_start(call)
                try:
                    return stub.decode(await reply)
                finally:
                    connection.finish(call)
            except RpcError as error:
                await asyncio.sleep(self._plan_retry(call, channel, error, policy))
                if self._closed or self._client.closed:
                    raise

    def _invoke_hedged_blocking(self, call: Call, stub: Stub, policy: RetryPolicy) -> Any:
        """A blocking caller can read only one socket, so the futures' thread asks the others."""
        channel = self._current
        first: FutureReply
        try:
            return stub.decode(channel.call(call, time.monotonic() + call.hedge_after))
        except Overdue as overdue:
            first = overdue.reply
        except RpcError as error:
            if _is_answer(error, call, policy):
                raise
            first = Future()
            first.set_exception(error)
        attempts = self._hedge(call, stub, policy, first, channel)
        future = asyncio.run_coroutine_threadsafe(attempts, background.future_loop())
        try:
            return future.result()
        finally:
            future.cancel()
            first.cancel()

    async def _invoke_hedged_async(self, call: Call, stub: Stub, policy: RetryPolicy) -> Any:
        """The first attempt has no task and no timer of its own, which cost more than a call."""
        channel = self._current
        first: FutureReply
        try:
            body = await channel.call_async(call, time.monotonic() + call.hedge_after)
            result = stub.decode(body)
        except Overdue as overdue:
            first = overdue.reply
        except RpcError as error:
            first = asyncio.Future()
            first.set_exception(error)
        else:
            self._current = channel
            return result
        # A copy, so that later attempts do not move the deadline of the first.
        return await self._hedge(replace(call), stub, policy, first, channel)

    async def _hedge(
        self, call: Call, stub: Stub, policy: RetryPolicy, first: FutureReply, turn: Channel
    ) -> Any:
        """A slow server looks like a frozen one, so it is waited for while the others are asked.

        Only one of them is active, and a server never has two attempts of the call at once.
        """
        waiting = {asyncio.wrap_future(first): turn}
        resume = math.inf if first.done() else 0.0
        try:
            while True:
                if call.failures and (self._closed or self._client.closed):
                    raise _final_error(call)
                if (now := time.monotonic()) >= resume:
                    free = [each for each in self._from(turn) if each not in waiting.values()]
                    resume = math.inf
                    if free and (now < call.deadline or not waiting):
                        waiting[asyncio.create_task(free[0].call_async(replace(call)))] = free[0]
                        resume = now + call.hedge_after
                attempt = await _first_done(waiting, min(resume - now, call.hedge_after))
                if attempt is None:
                    continue
                channel = waiting.pop(attempt)
                try:
                    result = stub.decode(attempt.result())
                except RpcError as error:
                    action = policy.action(error, call.method)
                    answered = _is_answer(error, call, policy)
                    if answered:
                        self._current = channel
                    try:
                        resume = time.monotonic() + self._plan_retry(call, channel, error, policy)
                    except RpcError:
                        if answered or not waiting:
                            raise
                        resume = math.inf
                    turn = channel if action is RetryAction.RETRY else self._from(channel)[1]
                else:
                    self._current = channel
                    return result
        finally:
            _give_up(waiting)

    def _from(self, first: Channel) -> list[Channel]:
        index = self._channels.index(first)
        return self._channels[index:] + self._channels[:index]

    def wait_for_server(self, wait: float) -> None:
        deadline = time.monotonic() + wait
        backoff = Backoff(0.01, 1.0, factor=1.5, jitter=False)
        while True:
            failures = []
            for channel in self._channels:
                try:
                    channel.connect(max(deadline, time.monotonic() + 0.1))
                except ConnectError as error:
                    failures.append(str(error))
                else:
                    self._current = channel
                    return
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise ConnectError(f"no server within {wait:g} s: {'; '.join(failures)}")
            time.sleep(min(backoff.next_pause(), remaining))

    def _plan_retry(
        self, call: Call, channel: Channel, error: RpcError, policy: RetryPolicy
    ) -> float:
        """Readies the next attempt and says how long to pause, or raises the call's last error."""
        action = policy.action(error, call.method)
        servers = len(self._channels)
        # One server's bad certificate says nothing of the others, so each is given one try.
        if (
            isinstance(error, AuthenticationError)
            and call.method.repeatable
            and call.retry_count + 1 < servers
        ):
            action = RetryAction.FAIL_OVER
        # Of many calls that fail together, only the first moves the proxy on.
        if action is RetryAction.FAIL_OVER and self._current is channel:
            self._current = self._channels[(self._channels.index(channel) + 1) % servers]
        call.failures = (*call.failures, error)[-servers:]
        call.may_have_run |= not isinstance(error, ConnectError | RemoteError)
        call.retry_count += 1
        call.attempts_used += not isinstance(error, policy.until_deadline)
        rounds, within_round = divmod(call.retry_count, servers)
        untried_server = action is RetryAction.FAIL_OVER and within_round
        pause = 0.0 if untried_server else policy.pause(max(rounds - 1, 0))
        resume = time.monotonic() + pause
        if action is RetryAction.FAIL:
            raise error
        used_up = call.attempts_used >= (policy.attempts or math.inf) * servers
        if used_up or resume >= call.deadline:
            raise _final_error(call)
        _limit_attempt(call, policy, resume)
        return pause


async def _first_done(
    attempts: Collection[asyncio.Future[bytes]], seconds: float
) -> asyncio.Future[bytes] | None:
    if not attempts:
        await asyncio.sleep(seconds)
        return None
    done, _ = await asyncio.wait(attempts, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return next(iter(done), None)


def _is_answer(error: RpcError, call: Call, policy: RetryPolicy) -> bool:
    """Whether it comes from the active server, so that no other need be asked."""
    return isinstance(error, RemoteError) and policy.action(error, call.method) is RetryAction.FAIL


def _give_up(attempts: Collection[asyncio.Future[bytes]]) -> None:
    for attempt in attempts:
        if not attempt.cancel() and not attempt.cancelled():
            attempt.exception()  # or asyncio would log it as never retrieved


def _limit_attempt(call: Call, policy: RetryPolicy, start: float) -> None:
    if policy.attempt_timeout is not None and call.method.repeatable:
        call.attempt_deadline = min(call.deadline, start + policy.attempt_timeout)


def _final_error(call: Call) -> RpcError:
    """A server's own answer says more than the failure to reach another."""
    for error in reversed(call.failures):
        if not isinstance(error, ConnectError):
            return error
    text = "; ".join(dict.fromkeys(map(str, call.failures)))
    last = call.failures[-1]
    summary = ConnectionLostError(text) if call.may_have_run else type(last)(text)
    summary.__cause__ = last.__cause__
    return summary
