"""Where and to whom the web page is served, and the process in which a controller serves it."""

import asyncio
import contextlib
import logging
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from ripstop.cli.connection import credentials_errors
from ripstop.cli.extras import require_extra
from ripstop.cli.output import BadInput
from ripstop.daemons.monitor.options import MonitorOptions, http_address
from ripstop.daemons.options import Decorator, pick
from ripstop.plumbing.backoff import Backoff

if TYPE_CHECKING:
    import ssl

    from ripstop.rpc import Address
    from ripstop.web.guard import Guard

log = logging.getLogger(__name__)

_FILE = click.Path(dir_okay=False, path_type=Path)
_FIRST_PAUSE, _MAX_PAUSE = 1.0, 60.0


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name := text.lower().removesuffix(".")):
        raise ValueError(f"{text!r} is not a name; write one such as ripstop.example.org")
    return name


def access_options(prefix: str = "") -> tuple[Decorator, ...]:
    return (
        click.option(
            f"--{prefix}password-file",
            "web_password_file",
            type=_FILE,
            help="The page asks for the password in this file.",
        ),
        click.option(
            f"--{prefix}certificate",
            "web_certificate",
            type=_FILE,
            help="The page uses HTTPS, with this PEM file's key and certificates.",
        ),
        click.option(
            f"--{prefix}allow-host",
            "web_names",
            metavar="NAME",
            type=_host_name,
            multiple=True,
            help="A name by which the page is reached, besides localhost; may be repeated.",
        ),
    )


OPTIONS = (
    click.option(
        "--web",
        metavar="[IP:]PORT",
        type=http_address,
        help="Serve the web page. Beyond loopback it needs a password and a certificate.",
    ),
    *access_options("web-"),
)


@dataclass(frozen=True)
class WebOptions:
    web: "Address"
    web_password_file: Path | None
    web_certificate: Path | None
    web_names: tuple[str, ...]
    logs: MonitorOptions

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        return pick(cls, {**given, "logs": pick(MonitorOptions, given)})

    def guard(self, prefix: str = "") -> "Guard":
        """Raises BadInput. `prefix` is how the options' names start."""
        from ripstop.web.guard import Guard

        require_extra("web", "aiohttp", "the web page")
        with credentials_errors():
            password = _password(self.web_password_file) if self.web_password_file else ""
            tls = _tls(self.web_certificate) if self.web_certificate else None
        guard = Guard(frozenset(self.web_names), password, tls)
        if not guard.may_listen_on(self.web.host):
            raise BadInput(
                f"{self.web} is not loopback, and the page shows the whole policy; give both "
                f"--{prefix}password-file and --{prefix}certificate, or use an SSH tunnel"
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
    from ripstop.protocols.trust.files import read_secret
    from ripstop.web.guard import MIN_PASSWORD

    password = read_secret(path).strip()
    if len(password) < MIN_PASSWORD or not password.isprintable():
        raise BadInput(
            f"{path} must hold one line of at least {MIN_PASSWORD} characters; "
            "`openssl rand -hex 16` makes one"
        )
    return password


def _tls(path: Path) -> "ssl.SSLContext":
    import ssl

    from ripstop.protocols.trust.files import read_secret

    read_secret(path)  # Refuses a key that others can read.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(path, password="")
    except OSError:
        raise BadInput(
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
