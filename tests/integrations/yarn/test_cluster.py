"""The executors and the shipped example, on a real ResourceManager, NodeManager and NameNode."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from ripstop.hadoop import HdfsClient
from ripstop.integrations.yarn.labels import label_value
from tests.support.connections import connects
from tests.support.hadoop import JVM_FLAGS, TIMEOUT, classpath, wait_until
from tests.support.peers import ROOT
from tests.support.processes import descendants, ended
from tests.support.runtime_host import HOST_ADDRESS
from tests.support.secure import run_command
from tests.support.yarn import INSTALLED, Yarn

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
LAUNCH = f"{INSTALLED}/launch"


@pytest.fixture(scope="module")
def host(shared_host):
    example = ROOT / "examples/yarn"
    run_command(
        f"apply -f {example}/hosts.yaml -f {example}/policies.yaml --wait",
        RIPSTOP_CONTROLLER=shared_host.controller.address,
    )
    with shared_host.namespace.entered():
        yield shared_host


@pytest.fixture(scope="module")
def yarn(host):
    with Yarn(HOST_ADDRESS, host.socket) as started:
        started.start()
        yield started
        print(*(daemon.log.read_text()[-20000:] for daemon in started.cluster.daemons.values()))


def labels_of(host, container):
    [stored] = host.admin.get("WorkloadEndpoint", "yarn", container).objects
    return json.loads(stored.document)["body"]["metadata"]["labels"]


def start(yarn, user, before="true", **context):
    return yarn.submit(user, f"{before}; echo pid $$; exec {yarn.linger}", **context)


def address_of(host, container):
    [claim] = [one for one in host.claims() if one.key.name == container]
    return claim.addresses[0]


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def attaching(yarn):
    """The launchers that have made their namespace, and so have heard the ResourceManager."""

    def holds_a_namespace(pid):
        with suppress(OSError):
            return any(str(fd.readlink())[:4] == "net:" for fd in Path(f"/proc/{pid}/fd").iterdir())

    return list(filter(holds_a_namespace, descendants(yarn.node_manager.process.pid)))


class EitherExecutor:
    def test_a_job_cannot_choose_its_labels_or_its_network(self, host, yarn):
        early = yarn.folder / "early.sh"
        early.write_text(f"readlink /proc/self/ns/net >>{yarn.folder}/seen\n")
        seen = yarn.folder / "seen"
        seen.write_text("")
        seen.chmod(0o666)
        options = {
            "BASH_ENV": str(early),
            "CONTAINER_ID": "container_1_0001_01_000001",
            "USER": "bob",
            "SUDO_USER": "root",
            "HADOOP_CONF_DIR": "/nowhere",
            "RIPSTOP_AGENT_SOCKET": "/nowhere",
            "YARN_CONTAINER_RUNTIME_DOCKER_RUN_OVERRIDE_DISABLE": "true",
        }
        environment = [{"key": key, "value": value} for key, value in options.items()]
        container = start(
            yarn,
            "alice",
            "echo name $(hostname) $NM_HOST",
            launch={"environment": environment},
            applicationType="Apache Flink",
        )
        network = yarn.network_of(container)
        assert labels_of(host, container) == {
            "yarn/user": "alice",
            "yarn/queue": "root.default",
            "yarn/application": str(yarn.report(container).application_id),
            "yarn/type": label_value("Apache Flink"),
            "yarn/role": "master",
        }
        assert set(seen.read_text().split()) == {f"net:[{os.fstat(network.fd).st_ino}]"}
        assert yarn.wait_for_line(container, "name ").split() == [address_of(host, container)] * 2
        yarn.kill(container)

    def test_a_job_has_no_way_to_the_launcher_or_the_hosts_namespace(self, yarn):
        node_manager = yarn.node_manager.process.pid
        container = start(
            yarn,
            "alice",
            f"echo sudo $(sudo -n {LAUNCH} $CONTAINER_ID -- true 2>&1; echo status $?);"
            f"echo enter $(nsenter -t {node_manager} --net true 2>&1; echo status $?);"
            "echo account $(id -un); grep -e CapPrm -e SigIgn /proc/self/status",
        )
        assert yarn.wait_for_line(container, "sudo ").endswith("status 1")
        assert yarn.wait_for_line(container, "enter ").endswith("status 1")
        assert yarn.wait_for_line(container, "account ") == self.job_account
        assert int(yarn.wait_for_line(container, "CapPrm:"), 16) == 0
        assert not int(yarn.wait_for_line(container, "SigIgn:"), 16) & 1 << signal.SIGPIPE - 1
        yarn.kill(container)

    def test_the_exit_status_reaches_yarn_and_nothing_is_left(self, host, yarn):
        container = yarn.submit("alice", "exit 42")
        assert "exitCode: 42" in yarn.wait_for_end(container)
        wait_until(lambda: container not in host.stored())

    def test_a_killed_container_gets_its_signal_and_nothing_is_left(self, host, yarn):
        note = yarn.folder / "signal"
        note.write_text("")
        note.chmod(0o666)
        container = yarn.submit(
            "alice", f"trap 'echo TERM >{note}; exit' TERM; {yarn.linger} & echo pid $!; wait"
        )
        pid = int(yarn.wait_for_line(container, "pid "))
        yarn.kill(container)
        assert ended([pid])
        wait_until(lambda: container not in host.stored())
        assert note.read_text() == "TERM\n"

    def test_a_container_killed_while_it_is_attached_never_starts(self, host, yarn):
        with paused(host.agent.process):
            container = start(yarn, "alice")
            waiting = wait_until(lambda: attaching(yarn))
            yarn.kill(container)
            given_up = f"clean up before pid file created {container}"
            wait_until(lambda: given_up in yarn.node_manager.log.read_text())
        assert ended(waiting)
        assert yarn.output(container) == ""
        wait_until(lambda: container not in host.stored())

    def test_without_an_agent_no_container_starts(self, host, yarn):
        host.agent.stop()
        try:
            container = start(yarn, "alice")
            diagnostics = yarn.wait_for_end(container)
        finally:
            host.start_agent()
        assert "exitCode: 125" in diagnostics
        assert f"{container} was not started" in diagnostics
        assert str(host.socket) in diagnostics
        assert yarn.output(container) == ""


class TestDefaultExecutor(EitherExecutor):
    job_account = "yarn"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def node(cls, yarn):
        yarn.start_node_manager()
        yarn.wait_for_node()

    def run_application(self, yarn, user, queue):
        task = f"'exec >$LOG_DIRS/stdout; echo pid $$; exec {yarn.linger}'".replace("$", "\\$")
        # This executor runs every job as the NodeManager's account, which HDFS would be told.
        java = " ".join(["HADOOP_USER_NAME=$USER", shutil.which("java"), *JVM_FLAGS])
        path = f"{yarn.folder}/master:{yarn.cluster.conf_dir}:{yarn.jars}"
        return start(yarn, user, f"{java} -cp '{path}' Master {task} || exit", queue=queue)

    def test_two_tenants_reach_yarn_hdfs_and_only_their_own_containers(self, host, yarn):
        [name_node] = yarn.cluster.start_name_nodes()
        build = ["javac", "-proc:none", "-cp", classpath(), "-d", yarn.folder / "master"]
        subprocess.run([*build, HERE / "Master.java"], check=True, timeout=TIMEOUT)
        name_node.wait_for_port(f"{HOST_ADDRESS}:8020")

        tenants = {"alice": "default", "bob": "research"}
        masters = {user: self.run_application(yarn, user, tenants[user]) for user in tenants}
        running = []
        for user, master in masters.items():
            for role, name in (("master", master), ("task", yarn.wait_for_line(master, "task "))):
                network, labels = yarn.network_of(name), labels_of(host, name)
                assert (labels["yarn/user"], labels["yarn/role"]) == (user, role)
                address = address_of(host, name)
                running.append(SimpleNamespace(user=user, network=network, address=address))
        with HdfsClient(HOST_ADDRESS) as hdfs:
            assert {user: hdfs.status(f"/{masters[user]}").owner for user in masters} == {
                "alice": "alice",
                "bob": "bob",
            }
        name_node.kill()

        assert len({one.address for one in running}) == 4
        for source in running:
            for sink in running:
                allowed = connects(source.network, sink.network, sink.address, host.namespace)
                assert allowed == (source.user == sink.user), (source, sink)
            assert not connects(source.network, host.namespace, HOST_ADDRESS, host.namespace)
        for master in masters.values():
            yarn.kill(master)
        host.until_empty()

    def test_an_odd_user_name_gets_a_label_of_its_own(self, host, yarn):
        container = start(yarn, "alice+")
        yarn.wait_for_line(container, "pid ")
        assert labels_of(host, container)["yarn/user"] == label_value("alice+") != "alice"
        yarn.kill(container)

    def test_the_launcher_refuses_what_yarn_does_not_run_here(self, yarn):
        finished = yarn.submit("alice", "exit 1")
        yarn.wait_for_end(finished)
        for container in (finished, "container_1_0001_01_000001"):
            result = yarn.run(
                "sudo", "-n", LAUNCH, container, "--", "echo", "ran", user="yarn", check=False
            )
            assert (result.returncode, result.stdout) == (125, "")
            assert "doesn't exist in RM" in result.stderr

    def test_the_agents_socket_is_closed_to_jobs(self, host, yarn):
        # By a second name, so that only the socket's own permissions stand in the way.
        (door := yarn.folder / "agent.sock").touch()
        yarn.run("mount", "--bind", host.socket, door)
        container = start(yarn, "alice", f"test -S {door} -a ! -w {door}; echo closed $?")
        assert yarn.wait_for_line(container, "closed ") == "0"
        yarn.kill(container)


class TestLinuxExecutor(EitherExecutor):
    job_account = "alice"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def node(cls, yarn):
        shell, executor = yarn.folder / "private/bash", yarn.folder / "container-executor"
        yarn.run("install", "--group=yarn", "--mode=4750", "/bin/bash", shell)
        executor.write_text(f"#!{shell} -p\n{(HERE / 'container-executor.sh').read_text()}")
        executor.chmod(0o755)
        prefix = "yarn.nodemanager.linux-container-executor"
        settings = {
            f"{prefix}.path": executor,
            f"{prefix}.nonsecure-mode.limit-users": "false",
            "yarn.nodemanager.container-localizer.java.opts": " ".join(JVM_FLAGS),
        }
        yarn.start_node_manager("LinuxExecutor", settings)
        yarn.wait_for_node()

    def test_files_are_fetched_under_policy_too(self, host, yarn):
        (wanted := yarn.folder / "wanted.txt").write_text("fetched it\n")
        resource = {
            "resource": {"scheme": "file", "file": str(wanted), "port": -1},
            "size": wanted.stat().st_size,
            "timestamp": wanted.stat().st_mtime_ns // 10**6,
            "type": "FILE",
            "visibility": "APPLICATION",
        }
        launch = {"localResources": [{"key": "local.txt", "value": resource}]}
        container = start(yarn, "bob", "cat local.txt", launch=launch)
        wait_until(lambda: f"{container}-localizer" in host.stored())
        labels = labels_of(host, f"{container}-localizer")
        address = address_of(host, f"{container}-localizer")
        assert (labels["yarn/user"], labels["yarn/role"]) == ("bob", "localizer")
        assert yarn.wait_for_line(container, "fetched ") == "it"
        assert next(yarn.logs.glob(f"*/{container}/localizer")).read_text().split()[1] == address
        yarn.kill(container)


def test_a_node_manager_that_offers_another_runtime_does_not_start(yarn):
    runtimes = {"yarn.nodemanager.runtime.linux.allowed-runtimes": "default,docker"}
    yarn.start_node_manager("LinuxExecutor", runtimes)
    assert yarn.node_manager.process.wait(TIMEOUT)
    assert "could choose the runtime docker" in yarn.node_manager.log.read_text()
