"""What `ripstop backup` and `ripstop restore` share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ripstop.cli.output import BadInput
from ripstop.cli.progress import progress
from ripstop.controller import catalog, nodes
from ripstop.controller.store import Store, StoreError, Unavailable
from ripstop.controller.store.backup import Backup, decode_backup, require_known_format
from ripstop.daemons.store import StoreOptions, open_store

T = TypeVar("T")

_FIRST_BYTES = 64


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise BadInput(str(error)) from error
    except Unavailable as error:
        raise BadInput(f"the store does not answer: {error}") from error


def run_on_store(options: StoreOptions, work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        store = open_store(options)
        try:
            return await work(store)
        finally:
            await store.close()

    with store_errors(), progress(f"working on {options}"):
        return asyncio.run(run())


def read_backup(path: Path) -> Backup:
    try:
        with store_errors(), path.open("rb") as file:
            start = file.read(_FIRST_BYTES)
            require_known_format(start, path)
            return decode_backup(start + file.read(), path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def describe(backup: Backup) -> dict[str, object]:
    keys = backup.snapshot.values
    return {
        "revision": backup.snapshot.revision,
        "taken": backup.taken.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "objects": sum(key.startswith(catalog.PREFIX) for key in keys),
        "hosts": sum(key.startswith(nodes.PREFIX) for key in keys),
    }


def summary(facts: dict[str, object]) -> str:
    return "revision {revision} (objects: {objects}, hosts: {hosts})".format_map(facts)
