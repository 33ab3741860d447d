"""How one manager hears of another's decisions without knowing it."""

import logging
from collections.abc import Callable
from typing import Generic, ParamSpec

from ripstop.host.host_endpoints import HostEndpoint
from ripstop.host.policies import Policy, PolicyKey
from ripstop.host.updates import IpSetDelta, IpSetUpdate
from ripstop.host.workloads import Workload

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")


class Event(Generic[Arguments]):
    def __init__(self) -> None:
        self._listeners: list[Callable[Arguments, object]] = []

    def subscribe(self, listener: Callable[Arguments, object]) -> None:
        self._listeners.append(listener)

    def emit(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        for listener in self._listeners:
            try:
                listener(*args, **kwargs)
            except Exception:
                # A listener's fault must not leave a policy half recorded.
                log.exception("a callback failed")


class Callbacks:
    """Each is emitted once a change. None stands for absent.

    Policies, profiles and IP sets are announced on arrival, and endpoints when they are resolved,
    in `complete_deferred_work`. So a listener only records, as `on_update` does.
    """

    def __init__(self) -> None:
        self.workload: Event[[Workload | None, Workload | None]] = Event()
        """The old and the new workload in force on one interface."""
        self.host_endpoint: Event[[str, HostEndpoint | None]] = Event()
        self.interface: Event[[str, str | None]] = Event()
        """An interface of the host (or `*`), and the host endpoint that now governs it."""
        self.policy: Event[[PolicyKey, Policy | None]] = Event()
        self.profile: Event[[str, Policy | None]] = Event()
        self.ip_set: Event[[IpSetUpdate | IpSetDelta]] = Event()
