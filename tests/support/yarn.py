"""Real YARN under Ripstop's executors, set up as docs/yarn.md says, on Hadoop's usual ports.

The accounts, the sudo rule and the installed files exist only in a private mount namespace.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ripstop import rpc
from ripstop.hadoop import ApplicationState, YarnClient
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP
from tests.support import hadoop
from tests.support.hadoop import TIMEOUT, wait_until
from tests.support.hadoop_admin import Admin
from tests.support.peers import CACHE, missing, program

INSTALLED = "/usr/local/lib/ripstop-yarn"
ACCOUNTS = {"yarn": 61001, "alice": 61002, "bob": 61003}

_PRIVATE_MACHINE = """
mount -t tmpfs -o mode=755 private private
mount --bind "$1" lib
for shared in /etc /usr/local; do
    mkdir -p private$shared/upper private$shared/work
    mount -t overlay -o lowerdir=$shared,upperdir=private$shared/upper,workdir=private$shared/work \
        private $shared
done
for account in $2; do
    sed -i "/^${account%:*}:/d" /etc/passwd /etc/group
    echo "${account%:*}:*:${account#*:}:${account#*:}::/:/bin/sh" >>/etc/passwd
    echo "${account%:*}:*:${account#*:}:" >>/etc/group
done
echo "hosts: files" >nsswitch.conf
mount --bind nsswitch.conf /etc/nsswitch.conf
mount --bind hadoop/hosts /etc/hosts
echo ready
read -r _
"""


class Yarn(ExitStack):
    """Make and use it inside the host's network namespace, where `address` is."""

    def __init__(self, address, agent_socket):
        super().__init__()
        hadoop.classpath(), program("sudo"), program("javac")
        self.address = address
        self._agent_socket = agent_socket
        # pytest's own folders are closed to other users.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="yarn-")))
        self.folder.chmod(0o755)
        self.jars = f"{self.folder}/lib/*"
        # The executors are written for the usual release, whatever RIPSTOP_HADOOP says.
        cluster = hadoop.Cluster(self.folder / "hadoop", self._settings(), release="")
        self.cluster = self.enter_context(cluster)
        self.client = self.enter_context(YarnClient(address))
        self.node_manager = None

    def _settings(self):
        usual = hadoop.yarn_settings()
        return {key: usual[key] for key in usual if not key.endswith("address")} | {
            "fs.defaultFS": f"hdfs://{self.address}:8020",
            "dfs.namenode.resource.du.reserved": 0,
            "dfs.permissions.enabled": "false",
            "yarn.acl.enable": "true",
            "yarn.admin.acl": "yarn,root",
            "yarn.resourcemanager.hostname": self.address,
            "yarn.scheduler.capacity.root.queues": "default,research",
            "yarn.scheduler.capacity.root.default.capacity": 50,
            "yarn.scheduler.capacity.root.research.capacity": 50,
            "yarn.nodemanager.hostname": self.address,
            "yarn.nodemanager.address": f"{self.address}:8041",
            "yarn.nodemanager.resource.memory-mb": 32768,
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.process-kill-wait.ms": 2000,
        }

    def start(self):
        self._make_private_machine()
        resource_manager = self.cluster.start_resource_manager()
        options = ["--conf", self.cluster.conf_dir, "--socket", self._agent_socket]
        self.run(*RIPSTOP, "install", "yarn", "--user", "yarn", "--classpath", self.jars, *options)
        resource_manager.wait_for_port(f"{self.address}:8032")

    def _make_private_machine(self):
        for name in ("private", "lib"):
            (self.folder / name).mkdir()
        accounts = " ".join(f"{name}:{number}" for name, number in ACCOUNTS.items())
        command = ["unshare", "--mount", "sh", "-ec", _PRIVATE_MACHINE, "sh"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = self.enter_context(
            subprocess.Popen([*command, CACHE / "hadoop/lib", accounts], cwd=self.folder, **pipes)
        )
        if holder.stdout.readline() != b"ready\n":
            missing(f"a private /etc, which takes root ({holder.stderr.read().decode().strip()})")
        self._inside = ["nsenter", "--target", str(holder.pid), "--mount", "--wd"]
        if self.run("true", user="yarn", check=False).returncode:
            missing("other users than root, which a user namespace lacks")

    def _as(self, user):
        become = [f"--reuid={user}", f"--regid={user}", "--init-groups", "--pdeathsig=KILL"]
        return [*self._inside, "setpriv", *become]

    def run(self, *command, user="root", check=True):
        result = subprocess.run(
            [*self._as(user), *command], capture_output=True, text=True, timeout=TIMEOUT
        )
        assert not (check and result.returncode), result.stderr
        return result

    def start_node_manager(self, executor="DefaultExecutor", settings=None):
        """In place of the one before."""
        if self.node_manager:
            self.node_manager.stop()
        home = self.cluster.directory / executor
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        os.chown(home, ACCOUNTS["yarn"], ACCOUNTS["yarn"])
        self.logs = home / "logs"
        own = {
            "yarn.nodemanager.container-executor.class": f"ripstop.yarn.{executor}",
            "yarn.nodemanager.local-dirs": home / "local",
            "yarn.nodemanager.log-dirs": self.logs,
        }
        self.node_manager = self.cluster.start(
            executor,
            hadoop.NODE_MANAGER,
            settings=own | (settings or {}),
            runner=self._as("yarn"),
            jars=f"{self.jars}:{INSTALLED}/ripstop-yarn.jar",
        )

    def wait_for_node(self):
        self.node_manager.wait_for_port(f"{self.address}:8041")
        wait_until(lambda: "Registered with ResourceManager" in self.node_manager.log.read_text())

    @property
    def linger(self):
        """A command that ends with the NodeManager, so that no job outlives the tests."""
        return f"tail --pid={self.node_manager.process.pid} -f /dev/null"

    def submit(self, user, command, launch=None, **context):
        """Returns the id of the container that runs the command."""
        logged = f"exec >'<LOG_DIR>'/stdout 2>&1; {command}"
        admin = Admin(f"{self.address}:8032", rpc.SimpleUser(user))
        application = admin.submit("test", _quoted(logged), launch, **context)
        return str(application).replace("application", "container") + "_01_000001"

    def kill(self, container):
        _, started, number, *_ = container.split("_")
        application = {"id": int(number), "cluster_timestamp": started}
        Admin(f"{self.address}:8032").call(
            "yarn", "forceKillApplication", application_id=application
        )

    def report(self, container):
        return self.client.application("_".join(["application", *container.split("_")[1:3]]))

    def output(self, container):
        return "".join(path.read_text() for path in self.logs.glob(f"*/{container}/stdout"))

    def wait_for_line(self, container, start):
        """The rest of the first line of its output that starts so."""

        def found():
            report = self.report(container)
            lines = self.output(container).split("\n")[:-1]
            matches = [line.removeprefix(start) for line in lines if line.startswith(start)]
            assert matches or not _has_ended(report), "\n".join([report.diagnostics, *lines])
            return matches

        return wait_until(found, f"{start!r} from {container}")[0].strip()

    def wait_for_end(self, container):
        """Its application's diagnostics."""
        wait_until(lambda: _has_ended(self.report(container)), f"the end of {container}")
        return self.report(container).diagnostics

    def network_of(self, container):
        """Of one whose command has said `echo pid $$`."""
        pid = self.wait_for_line(container, "pid ")
        return self.enter_context(NetNamespace(f"/proc/{pid}/ns/net"))


def _has_ended(report):
    return report.state in (ApplicationState.FAILED, ApplicationState.KILLED)


def _quoted(command):
    """YARN puts the command between double quotes in its launch script."""
    return "".join(f"\\{char}" if char in '"$`\\' else char for char in command)
