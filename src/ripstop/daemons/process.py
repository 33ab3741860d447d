"""What the daemons share: logging, signals, and how they fail."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from ripstop.daemons.errors import DaemonError
from ripstop.daemons.logs import set_up_logging
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.rpc import Address

log = logging.getLogger(__name__)

Main = Callable[[Monitor], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class MonitorOptions:
    metrics: Address | None = None
    log_format: str = "text"
    log_level: str = "info"


def run_daemon(main: Main, expected: tuple[type[Exception], ...], options: MonitorOptions) -> None:
    """Run until SIGTERM or SIGINT. An `expected` error ends it with a message, not a trace."""
    set_up_logging(options.log_format, options.log_level)
    try:
        asyncio.run(_until_signalled(main, Monitor(options.metrics)))
    except Exception as error:
        expected = (DaemonError, *expected)
        is_expected = ExceptionGroup("", [error]).split(expected)[1] is None
        if options.log_format == "json":
            log.critical("%s", _first(error), exc_info=not is_expected)
            raise SystemExit(2 if is_expected else 1) from None
        if is_expected:
            raise DaemonError(str(_first(error))) from None
        raise


async def forever() -> None:
    notify_ready()
    await asyncio.Event().wait()


def notify_ready() -> None:
    """Tells systemd, if it started this process."""
    address = os.environ.pop("NOTIFY_SOCKET", "")
    if address:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


async def _until_signalled(main: Main, monitor: Monitor) -> None:
    task = asyncio.create_task(main(monitor))
    monitoring = asyncio.create_task(monitor.run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await task
    finally:
        monitoring.cancel()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
