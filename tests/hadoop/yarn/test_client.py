"""The client against a ResourceManager and an HDFS that make rare things happen at once."""

import asyncio
import io
import threading
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest

from ripstop import hadoop, rpc
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn.protocol import ApplicationClientProtocolPB
from ripstop.hadoop.yarn.staging import Staging, plan_shipments
from ripstop.hadoop.yarn.translate import write_application_id
from tests.support.rpc_demo import TIMEOUT

APPLICATION = hadoop.ApplicationId(1, 1)
CONF = hadoop.Configuration(overrides={"fs.defaultFS": "hdfs://localhost:1"})


def report(state, **fields):
    return pb.GetApplicationReportResponse(application_report={"state": state, **fields})


@contextmanager
def serving(service):
    builder = rpc.ServerBuilder().add(ApplicationClientProtocolPB, service, partial=True)
    with builder.listen("127.0.0.1:0").build() as server:
        yield server.address


class SlowToAccept:
    """Holds the first submission until the gate opens."""

    def __init__(self):
        self.state = None
        self.arrived, self.gate, self.done = (threading.Event() for _ in range(3))

    def get_new_application(self, request):
        return pb.GetNewApplicationResponse(application_id=write_application_id(APPLICATION))

    def submit_application(self, request):
        if first := not self.arrived.is_set():
            self.arrived.set()
            self.gate.wait(TIMEOUT)
        self.state = self.state or "RUNNING"
        if first:
            self.done.set()
        return pb.SubmitApplicationResponse()

    def force_kill_application(self, request):
        if not self.state:
            raise hadoop.ApplicationNotFoundError("not yet")
        self.state = "KILLED"
        return pb.KillApplicationResponse(is_kill_completed=True)


async def test_a_cancelled_submission_that_arrives_late_does_not_run():
    manager = SlowToAccept()
    with serving(manager) as address, hadoop.AsyncYarnClient(address) as yarn:
        submission = asyncio.create_task(yarn.submit("true"))
        await asyncio.to_thread(manager.arrived.wait, TIMEOUT)
        submission.cancel()
        with pytest.raises(asyncio.CancelledError):
            await submission
        manager.gate.set()
        manager.done.wait(TIMEOUT)
    assert manager.state == "KILLED"


class Scripted:
    def __init__(self, *replies):
        self.replies = list(replies)

    def get_application_report(self, request):
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply


def test_waiting_outlasts_an_outage_but_not_for_ever(monkeypatch):
    running, away = report("RUNNING"), rpc.StandbyError("restarting")
    manager = Scripted(running, away, away, report("FINISHED", final_status="SUCCEEDED"))
    with serving(manager) as address, hadoop.YarnClient(address, retry=rpc.NO_RETRY) as yarn:
        assert yarn.wait(APPLICATION).has_ended
        monkeypatch.setattr("ripstop.hadoop.yarn.applications.MAX_OUTAGE", 0)
        manager.replies += [running, away]
        with pytest.raises(rpc.StandbyError):
            yarn.wait(APPLICATION)


def test_a_misspelt_log_of_an_ended_application_is_an_error(monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.yarn.log_queries.read_aggregated", lambda *_: {})
    attempt = {"application_id": write_application_id(APPLICATION), "attempt_id": 1}
    ended = report("FINISHED", current_attempt_id=attempt, log_aggregation_status="SUCCEEDED")
    with (
        serving(Scripted(ended)) as address,
        hadoop.YarnClient(address) as yarn,
        pytest.raises(hadoop.LogsUnavailableError, match="no log called stdot"),
    ):
        yarn.logs(APPLICATION, "stdot")


class Queues:
    def get_queue_info(self, request):
        def queue(name, *children):
            return {"queue_name": name, "child_queues": children}

        teams = [queue(name, queue("etl")) for name in ("a", "ab")]
        return pb.GetQueueInfoResponse(queue_info=queue("root", queue("default"), *teams))

    def get_applications(self, request):
        paths = "root.default", "root.a.etl", "root.ab.etl"
        return pb.GetApplicationsResponse(applications=[{"queue": path} for path in paths])


def test_a_queue_is_named_as_in_a_submission_or_by_its_parent():
    with serving(Queues()) as address, hadoop.YarnClient(address) as yarn:

        def found(name):
            return [each.queue for each in yarn.applications(queues=name)]

        assert found("default") == found("root.default") == ["root.default"]
        assert found("a") == found("root.a") == ["root.a.etl"]
        assert (len(found("root")), found("other")) == (3, [])
        with pytest.raises(ValueError, match=r"root\.a\.etl or root\.ab\.etl"):
            found("etl")
        with pytest.raises(TypeError, match="application_id"):
            yarn.kill(yarn.applications()[0])


@pytest.fixture
def hdfs(monkeypatch):
    hdfs = mock.MagicMock()
    monkeypatch.setattr("ripstop.hadoop.yarn.staging.open_hdfs", lambda *_: nullcontext(hdfs))
    monkeypatch.setattr(Staging, "_describe", lambda self, shipment, uri: uri)
    return hdfs


def test_a_file_and_an_archive_of_it_are_stored_apart(hdfs, tmp_path):
    (packed := tmp_path / "data.zip").touch()
    uris = Staging(CONF, None).ship(APPLICATION, plan_shipments(packed, packed), bool)
    assert len(set(uris)) == 2


def test_removal_ends_an_upload_and_comes_after_it(hdfs):
    staging = Staging(CONF, None)
    remover = threading.Thread(target=staging.remove, args=[APPLICATION])

    def create(path):
        remover.start()
        staging._abandoned.wait(TIMEOUT)
        return io.BytesIO()

    hdfs.create.side_effect = create
    with pytest.raises(InterruptedError):
        staging.ship(APPLICATION, plan_shipments({"a": __file__, "b": __file__}, ()), bool)
    remover.join()
    assert [call[0] for call in hdfs.method_calls] == ["mkdirs", "create", "delete"]
