"""Our clients, our command and the guide's examples, on a real cluster without security."""

import json
import os
import re
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

import pytest

from ripstop import hadoop, rpc
from ripstop.hadoop import Configuration, HdfsClient, YarnClient
from ripstop.rpc.security import Token
from tests.support.hadoop import HADOOP_2, Cluster, hdfs_settings, wait_until, yarn_settings
from tests.support.hadoop_admin import Admin, descriptor_set
from tests.support.peers import ROOT

pytestmark = pytest.mark.heavy

GUIDE = (ROOT / "docs" / "hadoop.md").read_text()
QUEUE = "default" if HADOOP_2 else "root.default"
NAMES = ["a", "b b", "c", "d", "e", "f", "größe-😀"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    settings = yarn_settings() | hdfs_settings(directory) | {"dfs.ls.limit": 3}
    with Cluster(directory, settings) as cluster:
        resource_manager = cluster.start_resource_manager()
        cluster.start_node_manager()
        [name_node] = cluster.start_name_nodes()
        cluster.rm = settings["yarn.resourcemanager.address"]
        cluster.nn = settings["fs.defaultFS"].removeprefix("hdfs://")
        resource_manager.wait_for_port(cluster.rm)
        name_node.wait_for_port(cluster.nn)
        yield cluster


@pytest.fixture(scope="module")
def yarn(cluster):
    with YarnClient.from_configuration(Configuration(cluster.conf_dir)) as client:
        wait_until(client.nodes)
        yield client


@pytest.fixture(scope="module")
def hdfs(cluster):
    admin = Admin(cluster.nn)
    admin.make_directory("/user/empty", 0o1777)
    admin.make_directory("/private/inside", 0o700)
    admin.call("hdfs", "setPermission", src="/private", permission={"perm": 0o700})
    for name in reversed(NAMES):
        admin.make_file(f"/data/{name}", 0o640)
    with HdfsClient.from_configuration(Configuration(cluster.conf_dir)) as client:
        yield client


@pytest.fixture(scope="module")
def application(cluster, yarn):
    admin = Admin(cluster.rm, rpc.SimpleUser("alice"))
    # It ends with its NodeManager, so that nothing outlives the tests.
    command = f"tail --pid={cluster.daemons['nm'].process.pid} -f /dev/null"
    application = admin.submit("nightly", command, applicationType="SHELL", applicationTags=["etl"])
    wait_until(lambda: yarn.containers(application))
    return application


@pytest.fixture
def shell(cluster, tmp_path):
    """Runs a script as a user whose HADOOP_CONF_DIR names the cluster."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"HADOOP_CONF_DIR": str(cluster.conf_dir), "PATH": path}
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
    )


def recent(moment):
    return timedelta(seconds=-5) < datetime.now(UTC) - moment < timedelta(hours=1)


def test_an_application_and_its_container(yarn, application):
    report = yarn.application(str(application))
    assert (report.name, report.user, report.type) == ("nightly", "alice", "SHELL")
    assert (report.queue, report.tags) == (QUEUE, {"etl"})
    assert report.state is hadoop.ApplicationState.ACCEPTED
    assert report.final_status is hadoop.FinalStatus.UNDEFINED
    assert recent(report.started)
    assert report.finished is None
    assert str(application) in report.tracking_url

    [attempt] = yarn.attempts(application)
    [container] = yarn.containers(str(attempt.attempt_id))
    assert attempt.attempt_id == report.current_attempt == container.container_id.attempt
    wait_until(lambda: yarn.attempts(application)[0].master_container == container.container_id)
    assert container.resource == hadoop.Resource(1024, 1)
    assert container.state is hadoop.ContainerState.RUNNING
    assert str(container.container_id) in container.log_url
    assert yarn.container(str(container.container_id)) == container

    [node] = yarn.nodes(states=[hadoop.NodeState.RUNNING])
    assert (node.node_id, node.rack) == (container.node_id, "/default-rack")
    assert (node.capacity, node.used) == (hadoop.Resource(4096, 4), container.resource)
    assert yarn.nodes(states=[hadoop.NodeState.LOST]) == []


def test_filters(cluster, yarn, application):
    failed = Admin(cluster.rm, rpc.SimpleUser("bob")).submit("broken", "exit 3")
    wait_until(lambda: yarn.application(failed).state is hadoop.ApplicationState.FAILED)
    assert "exitCode: 3" in yarn.application(failed).diagnostics
    assert recent(yarn.application(failed).finished)
    wait_until(lambda: yarn.containers(failed) == [])

    def found(**filters):
        return sorted(report.application_id for report in yarn.applications(**filters))

    assert found() == found(users=["alice", "bob"]) == [application, failed]
    assert found(queues=QUEUE) == [application, failed]
    assert found(users="bob") == found(states=[hadoop.ApplicationState.FAILED]) == [failed]
    assert found(tags="etl") == found(types="SHELL") == [application]
    assert found(users="bob", tags="etl") == found(queues="other") == []
    assert len(found(limit=1)) == 1
    assert found(tags="ETL") == found(states="accepted") == [application]
    assert found(states=["UNKNOWN", "FAILED"], limit=1) == [failed]
    assert found(states=[hadoop.ApplicationState.UNKNOWN]) == found(limit=0) == []
    for name in "states", "users", "queues", "types", "tags":
        assert found(**{name: iter([])}) == []
    for wrong in "BUSY", hadoop.FinalStatus.FAILED, [7]:
        with pytest.raises(ValueError, match="is no ApplicationState"):
            found(states=wrong)
    assert yarn.nodes(states=[]) == yarn.nodes(states="UNKNOWN") == []


def test_what_yarn_does_not_know(yarn, application):
    with pytest.raises(hadoop.ApplicationNotFoundError):
        yarn.application("application_1_0001")
    with pytest.raises(hadoop.AttemptNotFoundError):
        yarn.containers(hadoop.AttemptId(application, 9))
    with pytest.raises(hadoop.ContainerNotFoundError):
        yarn.container(hadoop.ContainerId(hadoop.AttemptId(application, 1), 99))


def test_a_listing_of_several_pages(hdfs):
    assert [entry.path for entry in hdfs.listing("/data")] == [f"/data/{name}" for name in NAMES]
    assert [entry.name for entry in hdfs.listing("/")] == ["data", "private", "user"]
    assert hdfs.listing("/user/empty") == []
    assert hdfs.listing("/data/a") == [hdfs.status("/data/a")]


async def test_the_asyncio_forms(cluster, hdfs, yarn, application):
    conf = Configuration(cluster.conf_dir)
    async with (
        hadoop.AsyncHdfsClient.from_configuration(conf) as files,
        hadoop.AsyncYarnClient.from_configuration(conf) as jobs,
    ):
        assert await files.listing(f"hdfs://{cluster.nn}/data") == list(hdfs.scan("hdfs:///data"))
        assert await jobs.containers(application) == yarn.containers(application)
        with pytest.raises(ValueError, match="hdfs://other is not this client's"):
            await files.status("hdfs://other/data")
        with pytest.raises(rpc.AuthenticationError, match="issues no tokens"):
            await files.get_delegation_token()


def test_a_frozen_server_is_passed_over(cluster, hdfs, yarn, monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.proxy.HEDGE_AFTER", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as frozen,
        HdfsClient([frozen.getsockname(), cluster.nn]) as files,
        YarnClient([frozen.getsockname(), cluster.rm]) as jobs,
    ):
        assert files.status("/data") == hdfs.status("/data")
        assert len(jobs.nodes()) == 1


def test_a_token_is_presented_even_without_kerberos(cluster, hdfs, monkeypatch):
    token = Token(b"id", b"secret", "HDFS_DELEGATION_TOKEN", cluster.nn)
    monkeypatch.setenv("HADOOP_TOKEN", token.to_url_string())
    with (
        HdfsClient.from_configuration(Configuration(cluster.conf_dir)) as job,
        pytest.raises(rpc.RemoteError, match="Unknown version of delegation token"),
    ):
        job.status("/data")


def test_file_status(hdfs):
    file = hdfs.status(PurePosixPath("/data", NAMES[-1]))
    assert (file.name, file.type, file.mode) == (NAMES[-1], hadoop.FileType.FILE, 0o640)
    assert (file.size, file.replication, file.block_size) == (0, 2, 1 << 20)
    assert (file.owner, file.group, file.symlink) == (rpc.SimpleUser().name, "supergroup", None)
    assert recent(file.modified)
    folder = hdfs.status("//user/./../data/")
    assert (folder.path, folder.is_directory, folder.children) == ("/data", True, len(NAMES))
    assert hdfs.status("/user/empty").mode == 0o1777


def test_what_hdfs_refuses(cluster, hdfs):
    for look in hdfs.status, hdfs.listing:
        with pytest.raises(FileNotFoundError, match="/data/gone"):
            look("/data/gone")
        with pytest.raises(ValueError, match="not an absolute path"):
            look("data")
    with (
        HdfsClient(cluster.nn, credentials=rpc.SimpleUser("bob")) as stranger,
        pytest.raises(rpc.AccessControlError, match="user=bob"),
    ):
        stranger.listing("/private")


def test_the_command_with_hadoops_own_descriptors(cluster, hdfs, shell, tmp_path):
    (tmp_path / "hadoop.desc").write_bytes(descriptor_set())
    call = ["ripstop", "rpc", "call", "--proto", "hadoop.desc", cluster.nn, "hdfs"]
    summary = shell(*call, "getContentSummary", '{"path": "/data"}')
    assert json.loads(summary.stdout)["summary"]["fileCount"] == str(len(NAMES))
    failure = shell(*call, "getContentSummary", '{"path": "/gone"}')
    assert failure.returncode == 1
    assert "java.io.FileNotFoundException: File does not exist: /gone" in failure.stderr


def test_the_command_on_the_wrong_port_says_so(cluster, shell):
    web = cluster.settings["yarn.resourcemanager.webapp.address"]
    assert "HTTP" in shell("ripstop", "rpc", "call", web, "yarn", "getClusterNodes").stderr
    wrong = shell("ripstop", "rpc", "call", cluster.nn, "yarn", "getClusterNodes")
    assert (wrong.returncode, "Unknown protocol" in wrong.stderr) == (1, True)


@pytest.mark.parametrize("example", re.findall(r"```(python|sh)\n(.*?)```", GUIDE, re.S))
def test_the_guides_examples(example, shell, hdfs, application, tmp_path):
    """Each `# → TEXT` in an example is part of its output."""
    language, code = example
    [proto] = re.findall(r"```proto\n(.*?)```", GUIDE, re.S)
    (tmp_path / "metrics.proto").write_text(proto)
    result = shell(*{"python": [sys.executable, "-c"], "sh": ["bash", "-ec"]}[language], code)
    assert result.returncode == 0, result.stderr
    promised = re.findall(r"# → (.*)", code.replace("root.default", QUEUE))
    assert promised
    assert [text for text in promised if text not in result.stdout] == [], result.stdout


# Last, since the tests of the filters count the applications.
def test_logs_that_stay_on_their_node(yarn):
    with pytest.raises(hadoop.ApplicationFailedError, match="exitCode: 0") as caught:
        yarn.wait(yarn.submit(["echo", "no verdict"]))
    application = caught.value.report.application_id
    [(container, text)] = yarn.logs(application).items()
    assert (container.application, text) == (application, "no verdict\n")
    assert yarn.logs(container, "stderr") == {container: ""}
    with pytest.raises(hadoop.LogsUnavailableError, match="no log called other"):
        yarn.logs(container, "other")
