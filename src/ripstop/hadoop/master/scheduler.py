"""A master's session with whichever ResourceManager is active. For one thread at a time."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import SCHEDULER
from ripstop.hadoop.delegation import read_token
from ripstop.hadoop.errors import InvalidMasterRequestError, MasterNotRegisteredError
from ripstop.hadoop.master import master_pb2 as pb
from ripstop.hadoop.master.protocols import ApplicationMasterProtocolPB
from ripstop.hadoop.proxy import MAX_OUTAGE, OUTAGE_ERRORS, get_proxy
from ripstop.hadoop.yarn.records import Resource
from ripstop.hadoop.yarn.translate import read_resource
from ripstop.rpc.security import Protection, Token, TokenAuth

log = logging.getLogger(__name__)

T = TypeVar("T")
ReplyT = TypeVar("ReplyT")

_PAUSE = 0.1


class SchedulerSession:
    def __init__(
        self,
        conf: Configuration,
        token: Token,
        protection: tuple[Protection, ...],
        registration: pb.RegisterApplicationMasterRequest,
    ) -> None:
        self._conf = conf
        self._token = token
        self._registration = registration
        self._response_id = 0
        self._resync = False
        credentials = TokenAuth(lambda: self._token, protection=protection)
        self._proxy = get_proxy(
            ApplicationMasterProtocolPB, SCHEDULER, conf=conf, credentials=credentials
        )

    def close(self) -> None:
        rpc.stop_proxy(self._proxy)

    def register(self) -> Resource:
        """Returns the size of the largest container."""
        reply = self._register(may_be_registered=False)
        if reply is not None:
            return read_resource(reply.maximum_capability)
        log.warning("the reply to the registration was lost; max_resource is from yarn-site.xml")
        return Resource(self._configured_maximum("mb", 8192), self._configured_maximum("vcores", 4))

    def allocate(
        self, compose: Callable[[bool], pb.AllocateRequest]
    ) -> tuple[pb.AllocateRequest, pb.AllocateResponse]:
        """`compose` is told whether the ResourceManager is a new one, which knows no requests."""
        while True:
            request = compose(self._resync)
            request.response_id = self._response_id
            try:
                reply = _patiently(self._proxy.allocate, request)
            except MasterNotRegisteredError:
                self._register_again()
                continue
            self._response_id, self._resync = reply.response_id, False
            if reply.HasField("am_rm_token"):
                self._token = read_token(reply.am_rm_token)
            return request, reply

    def finish(self, request: pb.FinishApplicationMasterRequest) -> None:
        """Returns once the verdict is stored; a master that left earlier might be run again."""
        while True:
            try:
                if _patiently(self._proxy.finish_application_master, request).is_unregistered:
                    return
                time.sleep(_PAUSE)
            except MasterNotRegisteredError:
                self._register_again()

    def _register_again(self) -> None:
        log.info("the ResourceManager has restarted or failed over; registering again")
        self._resync = True
        self._register(may_be_registered=True)

    def _register(self, may_be_registered: bool) -> pb.RegisterApplicationMasterResponse | None:
        """None if an earlier attempt has registered us. YARN does not repeat its reply."""

        def attempt(
            request: pb.RegisterApplicationMasterRequest,
        ) -> pb.RegisterApplicationMasterResponse:
            nonlocal may_be_registered
            try:
                return self._proxy.register_application_master(request)
            except (rpc.ConnectionLostError, rpc.DeadlineExceededError):
                may_be_registered = True
                raise

        self._response_id = 0
        try:
            return _patiently(attempt, self._registration)
        except InvalidMasterRequestError as error:
            if may_be_registered and "already registered" in error.message:
                return None
            raise

    def _configured_maximum(self, unit: str, default: int) -> int:
        key = f"yarn.scheduler.maximum-allocation-{unit}"
        value = self._conf.get(key, str(default))
        if not value.isdecimal():
            raise self._conf.error(key, f"is {value!r}; write a whole number")
        return int(value)


def _patiently(method: Callable[[T], ReplyT], request: T) -> ReplyT:
    """Repeats the very same request, which the scheduler knows by its response id."""
    deadline = time.monotonic() + MAX_OUTAGE
    while True:
        try:
            return method(request)
        except OUTAGE_ERRORS as error:
            if time.monotonic() > deadline:
                raise
            log.warning("no ResourceManager answers; still trying: %s", error)
            time.sleep(_PAUSE)
