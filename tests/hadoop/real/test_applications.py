"""Applications on a real cluster with Kerberos and privacy, two ResourceManagers, and HDFS."""

import os
import pickle
import re
import shlex
import subprocess
import sys
import tarfile
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from ripstop import hadoop, rpc
from ripstop.hadoop import (
    ApplicationMaster,
    Configuration,
    ContainerAllocated,
    ContainerCompleted,
    FinalStatus,
    HAServiceClient,
    HdfsClient,
    PreemptionNotice,
    Resource,
    YarnClient,
)
from ripstop.rpc.security import KerberosAuth, KerberosLogin, read_token_file
from tests.support.hadoop import (
    TIMEOUT,
    Cluster,
    hdfs_settings,
    kerberos_settings,
    wait_until,
    yarn_settings,
)
from tests.support.hadoop_admin import Admin
from tests.support.kdc import REALM, Kdc
from tests.support.peers import ROOT, program

# The first test's time includes the start of five JVMs.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

SMALL = Resource(512, 1)
STAGING = "/user/alice/.ripstop/staging"
AWKWARD = "a \"b\" 'c' $HOME `id` \\ {{X}} }}} <LOG_DIR> <CPS>\ngröße!"
# YARN ties the life of its keys to the time after which it gives a silent master up.
ROLL_TOKENS = bool(os.environ.get("RIPSTOP_ROLL_TOKENS"))
QUICK_ROLL = {
    "yarn.am.liveness-monitor.expiry-interval-ms": 15_000,
    "yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs": 46,
}


def settings_for(directory, kdc):
    queue, preemption = "yarn.scheduler.capacity.root", "yarn.resourcemanager.monitor.capacity"
    settings = yarn_settings("rm1", "rm2") | hdfs_settings(directory) | kerberos_settings(kdc)
    (directory / "secret").write_text("for the web services' cookies")
    return settings | {
        "dfs.replication": 1,
        "hadoop.http.filter.initializers": (
            "org.apache.hadoop.security.AuthenticationFilterInitializer"
        ),
        "hadoop.http.authentication.type": "kerberos",
        "hadoop.http.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
        "hadoop.http.authentication.kerberos.keytab": settings["dfs.namenode.keytab.file"],
        "hadoop.http.authentication.signature.secret.file": directory / "secret",
        "yarn.log-aggregation-enable": "true",
        "yarn.nodemanager.log-aggregation.compression-type": "gz",
        "yarn.nodemanager.pmem-check-enabled": "false",
        "yarn.resourcemanager.recovery.enabled": "true",
        "yarn.resourcemanager.fs.state-store.uri": (directory / "state").as_uri(),
        "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 0,
        "yarn.resourcemanager.scheduler.monitor.enable": "true",
        "yarn.scheduler.minimum-allocation-mb": 512,
        "yarn.scheduler.maximum-allocation-mb": 4096,
        f"{preemption}.preemption.monitoring_interval": 200,
        f"{preemption}.preemption.max_wait_before_kill": 3000,
        f"{preemption}.preemption.total_preemption_per_round": 1,
        f"{preemption}.preemption.natural_termination_factor": 1,
        f"{queue}.queues": "default,urgent",
        f"{queue}.default.capacity": 50,
        f"{queue}.default.user-limit-factor": 2,
        f"{queue}.urgent.capacity": 50,
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("applications")
    with ExitStack() as stack:
        kdc = stack.enter_context(Kdc(directory / "kdc"))
        settings = settings_for(directory, kdc) | (QUICK_ROLL if ROLL_TOKENS else {})
        cluster = stack.enter_context(Cluster(directory, settings, kdc))
        cluster.start_resource_manager("rm1")
        build = [program("javac"), "-J-XX:TieredStopAtLevel=1", "--release", "8", "-nowarn", "-d"]
        source = ROOT / "tests/hadoop/real/SecureIOUtils.java"
        subprocess.run([*build, directory / "nm", source], check=True, timeout=TIMEOUT)
        [name_node] = cluster.start_name_nodes()
        data_node = cluster.start_data_node()
        node_manager = cluster.start_node_manager()
        cluster.conf = Configuration(cluster.conf_dir)
        cluster.operator = KerberosLogin("nn/localhost", settings["dfs.namenode.keytab.file"])
        cluster.alice = KerberosLogin("alice", kdc.keytab("alice"))
        cluster.ticket = kdc.kinit("alice", cluster.alice.keytab)

        address = settings["fs.defaultFS"].removeprefix("hdfs://")
        name_node.wait_for_port(address)
        admin = Admin(address, KerberosAuth(f"nn/localhost@{REALM}", cluster.operator))
        admin.make_directory("/user/alice")
        admin.call("hdfs", "setOwner", src="/user/alice", username="alice")
        # It ends with its NodeManager, so that nothing outlives the tests.
        cluster.linger = f"exec tail --pid={node_manager.process.pid} -f /dev/null"
        with server(cluster, "rm1") as first:
            first.transition_to_active()

        def stores_blocks():
            assert data_node.process.poll() is None, data_node.log.read_text()[-6000:]
            return int(admin.call("hdfs", "getFsStats")["remaining"])

        wait_until(stores_blocks)
        cluster.start_resource_manager("rm2")
        yield cluster


def server(cluster, rm_id):
    address = cluster.settings[f"yarn.resourcemanager.admin.address.{rm_id}"]
    cluster.daemons[rm_id].wait_for_port(address)
    options = {"address": rm_id, "login": cluster.operator, "timeout": TIMEOUT}
    return HAServiceClient.from_configuration(cluster.conf, **options)


@pytest.fixture
def yarn(cluster):
    with YarnClient.from_configuration(cluster.conf, login=cluster.alice) as client:
        wait_until(lambda: client.nodes(states="running"))
        yield client
        left = [report for report in client.applications() if not report.has_ended]
        for report in left:
            client.kill(report.application_id)
        assert left == []


def staged(cluster):
    with HdfsClient.from_configuration(cluster.conf, login=cluster.alice) as hdfs:
        return hdfs.listing(STAGING)


def until_there_is(cluster, file):
    alive = f"kill -0 {cluster.daemons['nm'].process.pid}"
    return f"while [ ! -e {shlex.quote(str(file))} ] && {alive}; do sleep 0.1; done"


@contextmanager
def master_here(cluster, yarn, folder, **options):
    """Submits an application whose container only hands its environment to this process."""
    tokens, files = (shlex.quote(str(folder / name)) for name in ("tokens", "files"))
    script = f'cp "$HADOOP_TOKEN_FILE_LOCATION" {tokens}; echo $RIPSTOP_YARN_FILES >{files}.new; '
    script += f"mv {files}.new {files}; {until_there_is(cluster, folder / 'done')}"
    application = yarn.submit(script, resource=SMALL, **options)
    wait_until(lambda: (folder / "files").exists() or yarn.application(application).has_ended)
    assert (folder / "files").exists(), yarn.application(application).diagnostics
    environment = {
        "HADOOP_TOKEN_FILE_LOCATION": str(folder / "tokens"),
        "RIPSTOP_YARN_FILES": (folder / "files").read_text(),
    }
    with mock.patch.dict(os.environ, environment):
        master = ApplicationMaster(cluster.conf, heartbeat_interval=0.05)
    try:
        with master:
            yield application, master, master.events(TIMEOUT)
    finally:
        (folder / "done").touch()
        yarn.wait(application, timeout=TIMEOUT, check=False)


def take(events, kind, count=1):
    taken = [next(events) for _ in range(count)]
    assert [type(event) for event in taken] == [kind] * count, taken
    return taken


def allocated(events, count=1):
    return [event.container for event in take(events, ContainerAllocated, count)]


def output(yarn, container):
    def written():
        try:
            return yarn.logs(container.container_id)[container.container_id]
        except hadoop.LogsUnavailableError as error:
            if "has no log" not in str(error):
                raise

    return wait_until(written)


def test_the_example(cluster, yarn):
    example = ROOT / "examples/yarn/count_primes.py"
    environment = {"HADOOP_CONF_DIR": str(cluster.conf_dir), "KRB5CCNAME": cluster.ticket}
    result = subprocess.run(
        [sys.executable, example],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert (result.stdout, result.stderr) == ("3245 primes below 30000\n", "")
    [report] = yarn.applications(names="primes")
    assert (report.user, report.final_status) == ("alice", FinalStatus.SUCCEEDED)
    assert report.usage.memory_mb_seconds > 0
    assert len(yarn.logs(report.application_id)) == 4
    assert staged(cluster) == []


def test_containers_get_files_tokens_and_exact_text(cluster, yarn, tmp_path):
    (tmp_path / "größe 1.txt").write_text("shipped\n")
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "größe 1.txt", "inner")
    options = {"files": tmp_path / "größe 1.txt", "archives": [tmp_path / "packed.tar.gz"]}
    with master_here(cluster, yarn, tmp_path, **options) as (application, master, events):
        assert [entry.mode for entry in staged(cluster)] == [0o700]
        master.request(3, SMALL)
        reader, sleeper, spare = allocated(events, 3)
        usage = yarn.application(application).usage
        assert (usage.containers, usage.used.memory_mb) == (4, 2048)
        master.release(spare)

        script = 'cat grö* packed/inner; printf "%s|" "$1" "$TEXT"; seq 30000; '
        script += 'cp "$HADOOP_TOKEN_FILE_LOCATION" "$2"; echo oops >&2; exit 7'
        command = ["bash", "-c", script, "bash", AWKWARD, tmp_path / "passed"]
        master.start(reader, command, env={"TEXT": AWKWARD})
        [end] = take(events, ContainerCompleted)
        assert (end.container, end.exit_status, end.lost) == (reader, 7, False), end.diagnostics
        numbers = "".join(f"{n}\n" for n in range(1, 30001))
        expected = f"shipped\nshipped\n{AWKWARD}|{AWKWARD}|{numbers}"
        assert output(yarn, reader) == expected
        kinds = {token.kind for token in read_token_file(tmp_path / "passed")}
        assert kinds == {"HDFS_DELEGATION_TOKEN"}

        master.start(sleeper, f"echo up; {cluster.linger}")
        assert output(yarn, sleeper) == yarn.logs(application)[sleeper.container_id] == "up\n"
        with pytest.raises(ValueError, match="has its one command"):
            master.start(sleeper, "true")
        master.stop(sleeper)
        assert [(event.container, event.exit_status) for event in events] == [(sleeper, -105)]
    assert yarn.logs(str(reader.container_id)) == {reader.container_id: expected}
    assert yarn.logs(application, "stderr")[reader.container_id] == "oops\n"
    assert staged(cluster) == []


def test_bad_submissions_give_yarns_diagnosis_and_leave_nothing(cluster, yarn):
    with pytest.raises(hadoop.YarnError, match="nowhere"):
        yarn.submit("true", queue="nowhere", files=__file__)
    with pytest.raises(hadoop.InvalidResourceError, match="99999"):
        yarn.submit("true", resource=Resource(99999, 1), files=__file__)
    with pytest.raises(FileNotFoundError, match="/gone"):
        yarn.submit("true", files=[__file__, "hdfs:///gone"])
    assert staged(cluster) == []

    with (
        mock.patch.object(hadoop.AsyncYarnClient, "application", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        yarn.submit(cluster.linger, name="interrupted")
    assert [each.state.name for each in yarn.applications(names="interrupted")] == ["KILLED"]


def test_a_master_that_crashes(cluster, yarn):
    with pytest.raises(hadoop.ApplicationFailedError, match="exitCode: 3") as caught:
        yarn.wait(yarn.submit("echo boom >&2; exit 3"))
    report = pickle.loads(pickle.dumps(caught.value)).report
    assert list(yarn.logs(report.application_id, "stderr").values()) == ["boom\n"]


def test_a_master_that_asks_for_too_much(cluster, yarn, tmp_path):
    with (
        pytest.raises(hadoop.InvalidResourceError, match="99999"),
        master_here(cluster, yarn, tmp_path) as (application, master, events),
    ):
        with pytest.raises(hadoop.InvalidResourceError):
            master.request(1, Resource(master.max_resource.memory_mb + 512, 1))
        # A refusal costs the master nothing, and nor does a request that cannot be met now.
        master.cancel(master.request(1, master.max_resource))
        assert list(events) == []
        master.request(1, Resource(99999, 1))
    with pytest.raises(hadoop.ApplicationFailedError, match=r"(?s)as FAILED: .*Traceback.*99999"):
        yarn.wait(application)


def test_a_kill_reaches_the_client_and_the_master(cluster, yarn, tmp_path):
    with (
        pytest.raises(rpc.RemoteError),
        master_here(cluster, yarn, tmp_path) as (application, master, events),
    ):
        with pytest.raises(TimeoutError, match="is still RUNNING"):
            yarn.wait(application, timeout=0.1)
        master.request(1, master.max_resource)
        yarn.kill(application, "enough")
        next(events)
    with pytest.raises(hadoop.ApplicationKilledError, match="enough"):
        yarn.wait(application)


def test_files_that_nobody_waited_for_go_at_the_next_submission(cluster, yarn):
    forgotten = yarn.submit(cluster.linger, files=__file__)
    second = yarn.submit(cluster.linger, files={"again": f"hdfs://{STAGING}/{forgotten}"})
    yarn.kill(second)
    with mock.patch("ripstop.hadoop.yarn.staging.Staging.remove"):
        yarn.kill(forgotten)
    assert [entry.name for entry in staged(cluster)] == [str(forgotten)]
    last = yarn.submit(cluster.linger, files=__file__)
    assert [entry.name for entry in staged(cluster)] == [str(last)]
    yarn.kill(last)


async def test_queues_and_filters_by_name_and_time(cluster, yarn):
    async with hadoop.AsyncYarnClient.from_configuration(cluster.conf, login=cluster.alice) as jobs:
        root, *leaves = await jobs.queues()
        assert sorted(root.children) == ["root.default", "root.urgent"]
        assert {(q.path, q.capacity, q.state.name) for q in leaves} == {
            (path, 0.5, "RUNNING") for path in root.children
        }
        old = await jobs.kill(await jobs.submit(cluster.linger, name="Old", tags="Timed"))
        new = await jobs.submit(cluster.linger, name="new", tags="timed", queue="urgent")

        def found(**filters):
            return sorted(each.name for each in yarn.applications(tags="timed", **filters))

        later = datetime.now(UTC) + timedelta(hours=1)
        assert found(names=["new", "Old"]) == found(started_after=old.started) == ["Old", "new"]
        assert found(names="Old", limit=1) == found(finished_before=later) == ["Old"]
        assert found(started_before=old.started) == found(finished_after=old.finished) == ["Old"]
        assert found(names="old") == found(names=[]) == found(started_after=later) == []
        assert found(started_after=later, started_before=old.started) == []
        await jobs.kill(new)


def test_preemption(cluster, yarn, tmp_path):
    with master_here(cluster, yarn, tmp_path) as (_, master, events):
        master.request(1, Resource(3584, 1))
        [greedy] = allocated(events)
        master.start(greedy, cluster.linger)
        urgent = yarn.submit(cluster.linger, queue="urgent")
        [notice] = take(events, PreemptionNotice)
        [end] = take(events, ContainerCompleted)
        assert notice.container == end.container == greedy
        assert end.preempted and end.lost
        yarn.kill(urgent)


@pytest.mark.skipif(
    not ROLL_TOKENS, reason="takes over a minute; run it alone, RIPSTOP_ROLL_TOKENS=1"
)
def test_a_master_outlives_its_first_token(cluster, yarn, tmp_path):
    log = cluster.daemons["rm1"].log
    with master_here(cluster, yarn, tmp_path) as (application, _, _):
        start = len(log.read_text())
        rolled = "(?s)AMRMTokenSecretManager: Rolling.*AMRMTokenSecretManager: Activating"
        wait_until(lambda: re.search(rolled, log.read_text()[start:]))
        with pytest.raises(rpc.InvalidTokenError), mock.patch.dict(os.environ):
            os.environ["HADOOP_TOKEN_FILE_LOCATION"] = str(tmp_path / "tokens")
            ApplicationMaster(cluster.conf).__enter__()
        # An open connection is not checked again, so make the master dial.
        with server(cluster, "rm1") as first:
            first.transition_to_standby()
            first.transition_to_active()
    assert yarn.wait(application).final_status is FinalStatus.SUCCEEDED


# Last, since it leaves the cluster changed.
def test_a_master_survives_a_failover(cluster, yarn, tmp_path):
    with master_here(cluster, yarn, tmp_path) as (application, master, events):
        master.request(2, Resource(1536, 1))
        running, unstarted = allocated(events, 2)
        master.start(running, f"echo up; {until_there_is(cluster, tmp_path / 'gate')}")
        output(yarn, running)
        unmet = master.request(1, Resource(3072, 1))

        with server(cluster, "rm2") as second:
            cluster.daemons["rm1"].kill()
            second.transition_to_active()
        node_log = cluster.daemons["nm"].log
        wait_until(lambda: node_log.read_text().count("Registered with ResourceManager") > 1)

        master.start(unstarted, "true")
        [lost] = take(events, ContainerCompleted)
        assert (lost.container, lost.lost) == (unstarted, True)
        (tmp_path / "gate").touch()
        rest = {type(event): event for event in (next(events), next(events))}
        end, late = rest[ContainerCompleted], rest[ContainerAllocated].container
        assert (end.container, end.exit_status, late.request) == (running, 0, unmet)
        master.start(late, "true")
        assert [(event.container, event.exit_status) for event in events] == [(late, 0)]
    assert yarn.wait(application).final_status is FinalStatus.SUCCEEDED
    assert len(yarn.attempts(application)) == 1
