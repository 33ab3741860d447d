"""Where and to whom the web page is served, and the process in which a controller serves it."""

import asyncio
import contextlib
import logging
import os
import ssl
import sys
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.daemons.errors import DaemonError, require_extra
from ripstop.daemons.process import MonitorOptions, forever, run_daemon
from ripstop.plumbing.backoff import Backoff
from ripstop.protocols.trust.files import CredentialsError, read_secret
from ripstop.rpc import Address
from ripstop.web.guard import MIN_PASSWORD, Guard

if TYPE_CHECKING:
    from ripstop.web.cache import PageCache
    from ripstop.web.explanation import Wording

log = logging.getLogger(__name__)

_NICENESS = 10
_FIRST_PAUSE, _MAX_PAUSE = 1.0, 60.0


@dataclass(frozen=True)
class WebOptions:
    web: Address
    web_password_file: Path | None
    web_certificate: Path | None
    web_names: tuple[str, ...]
    logs: MonitorOptions

    def guard(self, prefix: str = "") -> Guard:
        """Raises DaemonError. `prefix` is how the options' names start."""
        require_extra("web", "aiohttp", "the web page")
        try:
            password = _password(self.web_password_file) if self.web_password_file else ""
            tls = _tls(self.web_certificate) if self.web_certificate else None
        except CredentialsError as error:
            raise DaemonError(str(error)) from None
        guard = Guard(frozenset(self.web_names), password, tls)
        if not guard.may_listen_on(self.web.host):
            raise DaemonError(
                f"{self.web} is not loopback, and the page shows the whole policy; give both "
                f"--{prefix}password-file and --{prefix}certificate, or use an SSH tunnel"
            )
        if not guard.can_admit:
            raise DaemonError(
                "this system cannot tell which user a connection is from, and the page shows the "
                f"whole policy; give --{prefix}password-file"
            )
        return guard

    def as_arguments(self) -> list[str]:
        files = {"password-file": self.web_password_file, "certificate": self.web_certificate}
        return [
            f"--listen={self.web}",
            *(f"--{name}={path}" for name, path in files.items() if path),
            *(f"--allow-host={name}" for name in self.web_names),
            f"--log-format={self.logs.log_format}",
            f"--log-level={self.logs.log_level}",
        ]


def _password(path: Path) -> str:
    password = read_secret(path).strip()
    if len(password) < MIN_PASSWORD or not password.isprintable():
        raise DaemonError(
            f"{path} must hold one line of at least {MIN_PASSWORD} characters; "
            "`openssl rand -hex 16` makes one"
        )
    return password


def _tls(path: Path) -> ssl.SSLContext:
    read_secret(path)  # Refuses a key that others can read.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(path, password="")
    except OSError:
        raise DaemonError(
            f"cannot use {path}; it needs a key with no passphrase, and that key's certificate"
        ) from None
    return context


async def keep_serving(options: WebOptions, controller: str) -> None:
    """In a process of its own: an analysis in a thread would take the interpreter from the feed."""
    command = [sys.executable, "-P", "-m", "ripstop", "web", f"--controller={controller}"]
    command += ["--attached", *options.as_arguments()]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RIPSTOP_") and name != "NOTIFY_SOCKET"
    }
    backoff = Backoff(_FIRST_PAUSE, _MAX_PAUSE, jitter=False)
    while True:
        try:
            log.error("the web page ended with status %d", await _run(command, environment))
        except OSError as error:
            log.error("cannot start the web page: %s", error)
        await asyncio.sleep(backoff.next_pause())


async def _run(command: list[str], environment: Mapping[str, str]) -> int:
    child = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, env=environment, start_new_session=True
    )
    try:
        return await child.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()


def attach_to_controller() -> None:
    """Gives way to it, and ends with it however it ends, which closes standard input."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(0)

    os.nice(_NICENESS)
    threading.Thread(target=wait, daemon=True).start()


def run_web(cache: "PageCache", wording: "Wording", options: WebOptions, guard: Guard) -> None:
    from ripstop.web.server import serving

    async def main(_: object) -> None:
        address = options.web
        async with AsyncExitStack() as stack:
            try:
                port = await stack.enter_async_context(
                    serving(cache, wording, guard, address.host, address.port)
                )
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else error
                raise DaemonError(f"cannot serve on {address}: {reason}; try another") from None
            url = f"{'https' if guard.tls else 'http'}://{address._replace(port=port)}/"
            log.info("the page is at %s", url)
            await forever()

    run_daemon(main, (), options.logs)
