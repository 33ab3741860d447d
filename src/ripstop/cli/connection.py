"""Finding the controller, and turning its refusals into messages."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click

from ripstop import rpc
from ripstop.cli.contexts import Contexts
from ripstop.cli.options.target import ControllerTarget, address_list
from ripstop.cli.output import BadInput, as_bad_input
from ripstop.daemons.defaults import DEFAULT_ADDRESS, is_local
from ripstop.plumbing.text import printable
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.renewal import renew_if_due
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile
from ripstop.protocols.trust.protocol import RETRY, CredentialsProtocol


def find_target(controller: str | None, credentials: Path | None) -> Target:
    """Without an address, those in the credentials; without either, the local socket."""
    with as_bad_input(CredentialsError):
        if not controller and credentials:
            controller = ",".join(CredentialsFile.read(credentials).controllers)
            if not controller:
                raise BadInput(f"{credentials} names no controller; give --controller HOST:PORT")
        with as_bad_input(ValueError):
            addresses = address_list(controller or DEFAULT_ADDRESS).split(",")
        if is_local(addresses[0]):
            return Target(addresses)
        if credentials is None:
            raise BadInput(
                f"{controller} is reached by mutual TLS, so it needs --credentials FILE; a host "
                "gets them from `ripstop join`, and a person from `ripstop credentials issue`"
            )
        return Target.secured(addresses, credentials)


def resolve(given: ControllerTarget) -> Target:
    """Credentials that are due are renewed on the way."""
    target = find_target(*_with_context(given))
    if target.credentials:
        _renew_if_due(target, target.credentials)
    return target


def _with_context(given: ControllerTarget) -> tuple[str | None, Path | None]:
    is_complete = given.credentials or is_local(given.controller or "")
    if not is_complete or given.context:
        contexts = Contexts.load()
        if name := given.context or contexts.current:
            found = contexts.find(name)
            saved = Path(found.credentials) if found.credentials else None
            return given.controller or found.controller, given.credentials or saved
    return given.controller, given.credentials


def _renew_if_due(target: Target, path: Path) -> None:
    with as_bad_input(CredentialsError):
        CredentialsFile.read(path).require_unexpired()
    try:
        # In a thread of its own, since the caller may be running a loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, renew_if_due(target, path)).result()
    except (CredentialsError, rpc.RpcError) as error:
        click.echo(printable(f"warning: cannot renew {path}: {error}"), err=True)


@contextmanager
def as_messages(addresses: Sequence[str]) -> Iterator[None]:
    where = ",".join(addresses)
    try:
        with as_bad_input(CredentialsError):
            yield
    except rpc.RemoteError as error:
        raise BadInput("\n".join(map(printable, error.message.splitlines()))) from error
    except rpc.ConnectError as error:
        cure = "Start it with `ripstop controller`, or name another with --controller."
        if where == DEFAULT_ADDRESS:
            cure = (
                "On a single host, start ripstop-up.service or `ripstop up`. In a cluster, start "
                "`ripstop controller`, or name another with --controller."
            )
        if isinstance(error.__cause__, PermissionError):
            cure = "Its socket is for root and its own user; others need --credentials."
        raise BadInput(f"cannot reach the controller at {where}: {error}\n{cure}") from error
    except rpc.AuthenticationError as error:
        raise BadInput(
            f"{error}\nCheck that the credentials are this cluster's, and both clocks right."
        ) from error
    except rpc.RpcError as error:
        raise BadInput(
            f"the controller at {where} did not answer: {error}\n"
            "`ripstop history` shows whether a change was made."
        ) from error


@contextmanager
def connect(controller: ControllerTarget) -> Iterator[AdminClient]:
    target = resolve(controller)
    with as_messages(target.addresses), AdminClient(target) as client:
        yield client


@contextmanager
def connect_for_credentials(controller: ControllerTarget) -> Iterator[CredentialsProtocol]:
    target = resolve(controller)
    addresses = list(target.addresses)
    with (
        as_messages(addresses),
        rpc.get_proxy(CredentialsProtocol, addresses, retry=RETRY, **target.proxy_options) as proxy,
    ):
        yield proxy
