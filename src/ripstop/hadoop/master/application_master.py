"""The ApplicationMaster as its author sees it.

A thread heartbeats, so that the author's code may take its time, and turns the replies into events.
`_calling` admits one call to the scheduler at a time, and may be held through a whole failover.
`_changed` guards the account, and is never held during a call.
"""

import itertools
import logging
import os
import socket
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.credentials import protection
from ripstop.hadoop.delegation import read_token
from ripstop.hadoop.errors import ConfigurationError, InvalidContainerError, NodeNotReadyError
from ripstop.hadoop.fields import read_text, write_text
from ripstop.hadoop.master import master_pb2 as pb
from ripstop.hadoop.master.allocations import Allocations
from ripstop.hadoop.master.events import KILLED_BY_MASTER, Container, ContainerRequest, Event
from ripstop.hadoop.master.protocols import ContainerManagementProtocolPB
from ripstop.hadoop.master.scheduler import SchedulerSession
from ripstop.hadoop.proxy import retry_policy
from ripstop.hadoop.yarn import client_pb2, launch
from ripstop.hadoop.yarn.filters import read_state
from ripstop.hadoop.yarn.records import Resource
from ripstop.hadoop.yarn.reports import FinalStatus
from ripstop.hadoop.yarn.translate import write_container_id
from ripstop.rpc.errors import rebuild_remote_error
from ripstop.rpc.security import Token, TokenAuth, read_token_file

log = logging.getLogger(__name__)

_MASTER_TOKEN = "YARN_AM_RM_TOKEN"
# The node is gone or restarting, or the container was granted before a failover.
_LOST = (
    ConnectionError,
    rpc.DeadlineExceededError,
    rpc.InvalidTokenError,
    InvalidContainerError,
    NodeNotReadyError,
)


class ApplicationMaster:
    """Run by the command given to `YarnClient.submit`, in a ``with`` block; safe among threads.

    :param port: with `tracking_url`, where the master tells YARN's clients that it listens.
    :param heartbeat_interval: in seconds; news of containers comes no sooner.
    """

    def __init__(
        self,
        conf: Configuration | None = None,
        *,
        port: int = -1,
        tracking_url: str = "",
        heartbeat_interval: float = 1.0,
    ) -> None:
        if not heartbeat_interval > 0:
            raise ValueError("heartbeat_interval must be a positive number of seconds")
        self.progress = 0.0
        """From 0 to 1, for YARN's reports."""
        self.max_resource = Resource()
        """The largest container that may be requested."""
        own_token, self._tokens = _read_tokens()
        self._files = launch.inherited_files()
        conf = conf or Configuration.load()
        self._protection = protection(conf)
        host = os.environ.get("NM_HOST") or socket.gethostname()
        registration = pb.RegisterApplicationMasterRequest(
            host=host, rpc_port=port, tracking_url=tracking_url
        )
        self._scheduler = SchedulerSession(conf, own_token, self._protection, registration)
        self._interval = heartbeat_interval
        self._allocations = Allocations()
        self._request_numbers = itertools.count(1)
        self._calling = threading.RLock()
        self._changed = threading.Condition()
        self._registered = False
        self._failure: BaseException | None = None
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        try:
            self.max_resource = self._scheduler.register()
        except BaseException:
            self._scheduler.close()
            raise
        self._registered = True
        threading.Thread(target=self._keep_beating, name="yarn-heartbeat", daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
            return
        try:
            self.finish(FinalStatus.FAILED, "".join(traceback.format_exception(error)))
        except rpc.RpcError as second:
            log.warning("could not report the failure to YARN: %s", second)

    def request(
        self,
        count: int = 1,
        resource: Resource = launch.DEFAULT_RESOURCE,
        *,
        priority: int = 0,
        node_label: str | None = None,
    ) -> ContainerRequest:
        """Asks for `count` more containers. Raises InvalidResourceError if YARN allows none such.

        :param priority: a request with a lower number is served first.
        """
        if count < 0:
            raise ValueError(f"count cannot be negative, as {count} is; use cancel() or release()")
        launch.check_resource(resource)
        request = ContainerRequest(next(self._request_numbers), resource, priority, node_label)
        self._beat((request, count))
        return request

    def cancel(self, request: ContainerRequest) -> None:
        """Asks for no more of its containers. Those already allocated stay."""
        self._beat((request, 0))

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Ends when no container is wanted or held, or after `finish`.

        :param timeout: raise TimeoutError after this many seconds without an event.
        """
        allocations = self._allocations

        def has_news() -> bool:
            return bool(allocations.events or allocations.idle or self._ended.is_set())

        while True:
            with self._changed:
                if not self._changed.wait_for(has_news, timeout):
                    raise TimeoutError(f"no news of any container for {timeout} s")
                if self._failure:
                    raise self._failure
                if self._ended.is_set() or not allocations.events:
                    return
                event = allocations.events.popleft()
            yield event

    def start(
        self, container: Container, command: launch.Command, *, env: Mapping[str, str] | None = None
    ) -> None:
        """Runs the command among the application's files. A ContainerCompleted will follow.

        That event also tells of a container that was lost before it could start.
        """
        self._check_running()
        context = launch.launch_context(command, env or {})
        launch.add_files_and_tokens(context, self._files, self._tokens)
        container_id = container.container_id
        with self._changed:
            if container_id not in self._allocations.held:
                log.info("%s has ended, so it is not started", container_id)
                return
            token = self._allocations.container_tokens.pop(container_id, None)
        if token is None:
            raise ValueError(f"{container_id} has its one command already; request another")
        start = pb.StartContainersRequest.Start(context=context, container_token=token)
        try:
            with self._node_manager(container) as node:
                _check(node.start_containers(pb.StartContainersRequest(requests=[start])))
        except BaseException:
            self.release(container)
            raise

    def stop(self, container: Container) -> None:
        """Sends SIGTERM, and then SIGKILL. A ContainerCompleted will follow."""
        self._check_running()
        container_id = container.container_id
        with self._account() as allocations:
            if container_id in allocations.container_tokens:
                allocations.abort(
                    container_id, "It was stopped before its start.", KILLED_BY_MASTER
                )
            if container_id not in allocations.held:
                return
        request = pb.StopContainersRequest(container_ids=[write_container_id(container_id)])
        with self._node_manager(container) as node:
            _check(node.stop_containers(request))

    def release(self, container: Container) -> None:
        """Gives it back, started or not. Its end is not reported."""
        with self._account() as allocations:
            allocations.release(container.container_id)

    def finish(
        self, status: FinalStatus | str = FinalStatus.SUCCEEDED, diagnostics: str = ""
    ) -> None:
        """Gives the verdict; the first one counts. YARN kills the containers when we exit."""
        status = read_state(FinalStatus, status)
        if status not in (FinalStatus.SUCCEEDED, FinalStatus.FAILED, FinalStatus.KILLED):
            raise ValueError(f"{status.name} is no verdict; use SUCCEEDED, FAILED or KILLED")
        request = pb.FinishApplicationMasterRequest(
            final_status=client_pb2.ApplicationReport.Final.Status.Value(status.name),
            diagnostics=write_text(diagnostics),
        )
        with self._calling:
            if self._ended.is_set() and not self._failure:
                return
            self._check_running()
            try:
                self._scheduler.finish(request)
            except BaseException as error:
                self._end(error)
                raise
            self._end()

    def _check_running(self) -> None:
        if self._failure:
            raise self._failure
        if not self._registered or self._ended.is_set():
            raise RuntimeError("an ApplicationMaster works inside its with block, until finish()")

    def _end(self, failure: BaseException | None = None) -> None:
        with self._account():
            self._failure = failure
            self._ended.set()
        self._scheduler.close()

    @contextmanager
    def _account(self) -> Iterator[Allocations]:
        with self._changed:
            yield self._allocations
            self._changed.notify_all()

    @contextmanager
    def _node_manager(self, container: Container) -> Iterator[ContainerManagementProtocolPB]:
        """Turns the loss of the node, or of the container, into an event."""
        node = container.node_id
        token = read_token(self._allocations.node_tokens[node])
        try:
            with rpc.get_proxy(
                ContainerManagementProtocolPB,
                rpc.Address(node.host, node.port),
                credentials=TokenAuth(token, protection=self._protection),
                retry=retry_policy(1),
            ) as proxy:
                yield proxy
        except _LOST as error:
            with self._account() as allocations:
                allocations.abort(container.container_id, str(error))

    def _keep_beating(self) -> None:
        while not self._ended.wait(self._interval):
            with self._calling:
                if self._ended.is_set():
                    return
                try:
                    self._beat()
                except Exception as error:
                    log.error("the ApplicationMaster has lost its place in YARN: %s", error)
                    self._end(error)

    def _beat(self, change: tuple[ContainerRequest, int] | None = None) -> None:
        def compose(resync: bool) -> pb.AllocateRequest:
            with self._changed:
                request = self._allocations.heartbeat(change, resync=resync)
            request.progress = self.progress
            return request

        with self._calling:
            self._check_running()
            sent, reply = self._scheduler.allocate(compose)
            with self._account() as allocations:
                if change:
                    allocations.want(*change)
                allocations.update(sent, reply)


def _read_tokens() -> tuple[Token, list[Token]]:
    """The master's own token, and the others. With the first, a container could pose as it."""
    name = os.environ.get("HADOOP_TOKEN_FILE_LOCATION", "")
    tokens = read_token_file(name) if Path(name).is_file() else []
    own = [token for token in tokens if token.kind == _MASTER_TOKEN]
    if not own:
        raise ConfigurationError(
            f"HADOOP_TOKEN_FILE_LOCATION names no file with a {_MASTER_TOKEN}: an "
            "ApplicationMaster runs only in the command that YarnClient.submit was given"
        )
    return own[0], [token for token in tokens if token.kind != _MASTER_TOKEN]


def _check(reply: pb.StartContainersResponse | pb.StopContainersResponse) -> None:
    for failure in reply.failed_requests:
        cause = failure.exception
        raise rebuild_remote_error(
            read_text(cause.class_name), read_text(cause.message), 0, fatal=False
        )
