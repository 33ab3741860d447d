"""Where the page's cluster comes from: files, or a controller. Both are blocking."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ripstop.controller.facts import facts_of
from ripstop.manifests import Document, Manifests, ReadOptions, load
from ripstop.manifests.files import version_of_files
from ripstop.protocols.admin import AdminClient, host_state


@dataclass(frozen=True)
class Summary:
    """The part of the state that is cheap to poll."""

    version: object = None
    """It changes when the manifests may have."""
    revision: int | None = None
    trial_ends_in: float | None = None
    hosts: list[dict[str, Any]] = field(default_factory=list)


class Source(Protocol):
    title: str

    def summary(self) -> Summary: ...

    def manifests(self) -> Manifests: ...


class Files:
    def __init__(
        self, paths: Sequence[str], first: Callable[[], Manifests], how: ReadOptions
    ) -> None:
        """`first` reads them now, and so may refuse them before the page is served."""
        self.title = ", ".join(paths)
        self._paths, self._how = paths, how
        self._can_reread = not any(path == "-" or _is_pipe(path) for path in paths)
        self._included: list[Path] = []
        self._read(first)

    def summary(self) -> Summary:
        if not self._can_reread:
            return Summary()
        return Summary(version_of_files(self._paths, self._included))

    def manifests(self) -> Manifests:
        if self.summary().version != self._version:
            self._read(lambda: load(*self._paths, **self._how))
        return self._manifests

    def _read(self, read: Callable[[], Manifests]) -> None:
        """The version is taken first, so that an edit meanwhile makes for another reading."""
        version = self.summary().version
        self._manifests, self._version = read(), version
        self._included = self._manifests.included


def _is_pipe(path: str) -> bool:
    with suppress(OSError):
        return Path(path).is_fifo()
    return False


class LiveCluster:
    title = "live cluster"

    def __init__(self, client: AdminClient) -> None:
        self._client = client
        self._parsed: dict[str, Document] = {}

    def summary(self) -> Summary:
        status = self._client.status()
        hosts = [
            {
                "name": host.name,
                "state": host_state(host),
                "revision": host.applied_revision,
                "note": host.health_report,
                "endpoints": len(host.endpoints),
                "endpoints_up": sum(endpoint.status == "up" for endpoint in host.endpoints),
            }
            for host in status.nodes
        ]
        trial = status.trial.remaining_ms / 1000 if status.HasField("trial") else None
        facts = {name: replace(each, problem="") for name, each in facts_of(status.nodes).items()}
        return Summary((status.revision, facts), status.revision, trial, hosts)

    def manifests(self) -> Manifests:
        texts = [stored.document for stored in self._client.get().objects]
        self._parsed = {text: self._parsed.get(text) or Document.from_json(text) for text in texts}
        facts = facts_of(self._client.status(sockets=True).nodes)
        return Manifests(list(self._parsed.values()), facts=facts)
