"""Keeps what the page shows up to date, in threads, and only while somebody looks."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ripstop.flows.reader import FlowReader
from ripstop.manifests import Manifests
from ripstop.policy.cluster import Cluster
from ripstop.web.details import flow_as_json
from ripstop.web.graph import Graph
from ripstop.web.recent_flows import FlowBuffer, RecentFlows
from ripstop.web.sources import Source, Summary

log = logging.getLogger(__name__)

Drawer = Callable[[Sequence[Manifests]], Graph]

PAUSE_SECONDS = 0.5
_REST_FOR_EACH_SECOND_OF_WORK = 3
_MAX_DENIES, _MAX_HOSTS = 50, 200


class PageCache:
    """Each thread replaces a whole value, so a reader needs no lock."""

    def __init__(
        self,
        sources: Sequence[Source],
        draw: Drawer,
        flows: FlowReader | None = None,
        window: float | None = None,
    ) -> None:
        """`sources`: one, or an old and a new. Flows are forgotten after `window` seconds."""
        self.title = " → ".join(source.title for source in sources)
        self.graph: Graph | None = None
        self.recent = RecentFlows()
        self._sources, self._draw = sources, draw
        self._flows, self._window, self._buffer = flows, window, FlowBuffer()
        self._summary = self._drawn = Summary()
        self._edition = ""
        self._problems: dict[str, str] = {}
        self._wanted: list[threading.Event] = []
        self._closed = threading.Event()

    def __enter__(self) -> "PageCache":
        jobs = {"ask for the status": self._poll, "redraw the map": self._redraw}
        if self._flows:
            jobs["read the flow log"] = self._read_flows
        for name, job in jobs.items():
            self._wanted.append(wanted := threading.Event())
            self._problems[name] = ""
            # An analysis cannot be interrupted, and must not delay the exit.
            threading.Thread(target=self._repeat, args=(name, job, wanted), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._wake()

    def status(self) -> dict[str, Any]:
        """The page's status. Each call also wakes the threads that refresh it."""
        self._wake()
        edition, summary, graph, recent = self._edition, self._summary, self.graph, self.recent
        hosts = sorted(summary.hosts, key=lambda host: _is_healthy(host, summary.revision))
        return (graph.summary() if graph else {}) | {
            "source": self.title,
            "edition": edition if graph else "",
            "is_behind": graph and summary.version not in (None, self._drawn.version),
            "revision": summary.revision,
            "map_revision": self._drawn.revision,
            "trial_ends_in": summary.trial_ends_in,
            "problems": list(filter(None, self._problems.values())),
            "notes": [*(graph.notes if graph else ()), *self._flow_notes()],
            "hosts": hosts[:_MAX_HOSTS],
            "host_count": len(hosts),
            "hosts_well": sum(_is_healthy(host, summary.revision) for host in hosts),
            "has_flow_log": self._flows is not None,
            "denies": [flow_as_json(each, each.verdict) for each in recent.denied[:_MAX_DENIES]],
            "deny_count": len(recent.denied),
        }

    def fetch_cluster(self) -> Cluster:
        """Blocks. The map's cluster is not renewed when a host's sockets change."""
        return self._sources[-1].manifests().cluster()

    def _flow_notes(self) -> list[str]:
        notes = self._flows.problems[-3:] if self._flows else []
        if self.recent.is_partial:
            notes.append("Some flows are not shown: there were too many to log or to keep.")
        return notes

    def _wake(self) -> None:
        for wanted in self._wanted:
            wanted.set()

    def _repeat(self, name: str, job: Callable[[], None], wanted: threading.Event) -> None:
        while wanted.wait() and not self._closed.is_set():
            wanted.clear()
            started = time.thread_time()
            try:
                job()
                self._problems[name] = ""
            except Exception as error:  # Whatever it was, the page says so and shows the last good.
                log.debug("cannot %s", name, exc_info=True)
                self._problems[name] = f"Cannot {name}: {error}"
            work = time.thread_time() - started
            self._closed.wait(max(PAUSE_SECONDS, work * _REST_FOR_EACH_SECOND_OF_WORK))

    def _poll(self) -> None:
        self._summary = self._ask()

    def _ask(self) -> Summary:
        summaries = [source.summary() for source in self._sources]
        return replace(summaries[-1], version=[summary.version for summary in summaries])

    def _redraw(self) -> None:
        summary = self._summary if self.graph else self._ask()
        if self.graph and summary.version in (None, self._drawn.version):
            return
        graph = self._draw([source.manifests() for source in self._sources])
        self.graph, self._drawn = graph, summary
        self._publish()

    def _publish(self) -> None:
        # Not a count: a page that was left open must also notice another server's first map.
        self._edition = secrets.token_hex(8)

    def _read_flows(self) -> None:
        assert self._flows
        self._buffer.add(self._flows.read())
        if self._window:
            self._buffer.forget_before(round((time.time() - self._window) * 1000))
        if (recent := self._buffer.recent()) is not self.recent:
            self.recent = recent
            self._publish()


def _is_healthy(host: dict[str, Any], revision: int | None) -> bool:
    is_whole = host["endpoints_up"] == host["endpoints"]
    return bool(host["state"] == "healthy" and host["revision"] == revision and is_whole)
