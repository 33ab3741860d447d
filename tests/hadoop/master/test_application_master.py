"""The master against a scheduler that makes rare things happen at once."""

import socket
from dataclasses import replace

import pytest

from ripstop import hadoop, rpc
from ripstop.hadoop.delegation import write_token
from ripstop.hadoop.errors import InvalidMasterRequestError, MasterNotRegisteredError
from ripstop.hadoop.master import master_pb2 as pb
from ripstop.hadoop.master.protocols import ApplicationMasterProtocolPB
from ripstop.hadoop.yarn.translate import write_container_id, write_node_id
from ripstop.rpc.security import ServerSecurity, Token, TokenIssuer, write_token_file
from tests.support.hadoop import wait_until

FIRST = hadoop.ContainerId.parse("container_1_0001_01_000002")
SECOND = replace(FIRST, number=3)


class Scheduler:
    """Answers each heartbeat with the next of `script`, and then with no news."""

    def __init__(self):
        self.script, self.heard, self.registrations, self.verdicts = [], [], 0, []

    def register_application_master(self, request):
        self.registrations += 1
        return pb.RegisterApplicationMasterResponse()

    def allocate(self, request):
        self.heard.append(request)
        reply = self.script.pop(0) if self.script else pb.AllocateResponse()
        if isinstance(reply, Exception):
            raise reply
        reply.response_id = request.response_id + 1
        return reply

    def finish_application_master(self, request):
        self.verdicts.append(request.final_status)
        return pb.FinishApplicationMasterResponse(is_unregistered=len(self.verdicts) > 1)


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    scheduler = Scheduler()
    scheduler.issuer = TokenIssuer(bytes(32), "YARN_AM_RM_TOKEN")
    scheduler.token = scheduler.issuer.issue("attempt")
    write_token_file(tmp_path / "tokens", [scheduler.token])
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "tokens"))

    def serve(address):
        builder = rpc.ServerBuilder().add(ApplicationMasterProtocolPB, scheduler).listen(address)
        security = ServerSecurity(tokens=scheduler.issuer, protection="authentication")
        scheduler.server = builder.security(security).build()
        scheduler.server.start()

    scheduler.serve = serve
    serve("127.0.0.1:0")
    yield scheduler
    scheduler.server.stop()


@pytest.fixture
def master(scheduler):
    settings = {"yarn.resourcemanager.scheduler.address": str(scheduler.server.address)}
    conf = hadoop.Configuration(overrides=settings)
    with hadoop.ApplicationMaster(conf, heartbeat_interval=0.01) as master:
        yield master


def grant(request, *containers, port=1):
    node = write_node_id(hadoop.NodeId("127.0.0.1", port))
    token = write_token(Token(b"id", b"secret"))
    reply = pb.AllocateResponse(nm_tokens=[{"node_id": node, "token": token}])
    for each in map(write_container_id, containers):
        reply.allocated_containers.add(
            id=each, node_id=node, container_token=token, allocation_request_id=request.number
        )
    return reply


def ended(container):
    status = {"container_id": write_container_id(container), "exit_status": 0}
    return pb.AllocateResponse(completed_containers=[status])


def register_only_once(scheduler, lose_reply):
    """Serves as YARN does, which refuses a second registration. Returns the settings."""

    def register(request):
        scheduler.registrations += 1
        if scheduler.registrations > 1:
            raise InvalidMasterRequestError("Application Master is already registered : app")
        if lose_reply:
            rpc.current_call().connection._socket.shutdown(socket.SHUT_RDWR)
        return pb.RegisterApplicationMasterResponse()

    scheduler.server.stop()
    scheduler.register_application_master = register
    scheduler.serve("127.0.0.1:0")
    return {"yarn.resourcemanager.scheduler.address": str(scheduler.server.address)}


def test_a_master_goes_on_when_the_reply_to_its_registration_is_lost(scheduler):
    settings = register_only_once(scheduler, lose_reply=True)
    settings["yarn.scheduler.maximum-allocation-mb"] = "2048"
    with hadoop.ApplicationMaster(hadoop.Configuration(overrides=settings)) as master:
        assert master.max_resource == hadoop.Resource(2048, 4)
        master.request(1)
    assert (scheduler.registrations, scheduler.heard[0].response_id) == (2, 0)
    assert scheduler.verdicts == [1, 1]


def test_a_second_master_of_one_attempt_is_refused(scheduler):
    conf = hadoop.Configuration(overrides=register_only_once(scheduler, lose_reply=False))
    with hadoop.ApplicationMaster(conf), pytest.raises(InvalidMasterRequestError):
        hadoop.ApplicationMaster(conf).__enter__()


def test_a_rolled_token_is_used_for_the_next_connection(scheduler, master):
    rolled = write_token(scheduler.issuer.issue("attempt"))
    scheduler.script += [pb.AllocateResponse(am_rm_token=rolled), pb.AllocateResponse()]
    wait_until(lambda: not scheduler.script)
    address = scheduler.server.address
    scheduler.server.stop()
    scheduler.issuer.cancel(scheduler.token, "attempt")
    scheduler.serve(address)
    master.finish()
    assert scheduler.verdicts == [1, 1]  # asked again until the verdict was stored


def test_a_new_scheduler_hears_what_is_still_wanted_and_released(scheduler, master):
    request = master.request(3)
    scheduler.script.append(grant(request, FIRST))
    master.release(next(master.events()).container)
    wait_until(lambda: any(each.release for each in scheduler.heard))
    scheduler.script.append(MasterNotRegisteredError("restarted"))
    _, again = wait_until(lambda: (asks := [e for e in scheduler.heard if e.ask])[1:] and asks)
    assert (scheduler.registrations, again.response_id, again.ask[0].num_containers) == (2, 0, 2)
    assert list(again.release) == [write_container_id(FIRST)]


def test_a_surplus_goes_back_and_an_end_is_told_once(scheduler, master):
    request = master.request(1)
    scheduler.script += [grant(request, FIRST, SECOND), ended(FIRST), ended(FIRST), ended(SECOND)]
    wait_until(lambda: not scheduler.script)
    events = [(type(event), event.container.container_id) for event in master.events()]
    assert events == [(hadoop.ContainerAllocated, FIRST), (hadoop.ContainerCompleted, FIRST)]
    assert [c for each in scheduler.heard for c in each.release] == [write_container_id(SECOND)]


def test_a_container_on_a_dead_node_is_lost(scheduler, master, monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.proxy._ATTEMPTS_AT_ONE_SERVER", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        scheduler.script.append(grant(master.request(1), FIRST, port=closed.getsockname()[1]))
        master.start(next(master.events()).container, "true")
    assert [event.lost for event in master.events()] == [True]


def test_a_container_that_we_stop_is_not_lost(scheduler, master):
    scheduler.script.append(grant(master.request(1), FIRST))
    master.stop(next(master.events()).container)
    assert [(event.exit_status, event.lost) for event in master.events()] == [(-105, False)]


def test_silence_times_out_and_a_finished_master_takes_no_requests(master):
    master.request(1)
    with pytest.raises(TimeoutError):
        next(master.events(timeout=0.05))
    master.finish("failed")
    assert list(master.events()) == []
    with pytest.raises(RuntimeError, match="until finish"):
        master.request(1)
