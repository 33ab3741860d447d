"""A throw-away cluster in network namespaces."""

from contextlib import ExitStack
from typing import Self


class LabError(Exception):
    """The lab cannot be built here, or it broke. The message says what to do."""


class Closeable:
    """A context manager that releases whatever its subclass has put in `_closing`."""

    _closing: ExitStack

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
