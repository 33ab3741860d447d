"""Real Hadoop daemons on loopback, each a small JVM that dies with the tests."""

import functools
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

from tests.support.peers import CACHE, missing, program

RESOURCE_MANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATA_NODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"

# Another release than the usual one, for the daemons and the descriptors.
RELEASE = os.environ.get("RIPSTOP_HADOOP", "")
HADOOP_2 = RELEASE.startswith("2.")

JVM_FLAGS = [
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
]
LOG_SETTINGS = """\
log4j.rootLogger=INFO,stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
"""
TIMEOUT = 180

_ports_given = set()


@functools.cache
def classpath(release=""):
    listing = CACHE / (f"hadoop-{release}" if release else "hadoop") / "classpath"
    if not listing.exists():
        missing(f"Hadoop {release}; ./dev setup --all installs it")
    return listing.read_text()


def java(release):
    if release.startswith("2."):
        return [CACHE / "java-8/bin/java", *(flag for flag in JVM_FLAGS if "--add" not in flag)]
    return [program("java"), *JVM_FLAGS]


def free_address():
    """Below the ephemeral ports, which any connection could take while a JVM is starting."""
    while True:
        port = random.SystemRandom().randrange(10000, 30000)
        if port not in _ports_given:
            _ports_given.add(port)
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return f"localhost:{port}"


def site_xml(settings):
    properties = "".join(
        f"  <property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in settings.items()
    )
    return f"<configuration>\n{properties}</configuration>\n"


def wait_until(condition, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.05)
    return value


class Daemon:
    def __init__(self, command, log, environment):
        self.log = log
        self._command = command
        self._environment = environment
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [program("setpriv"), "--pdeathsig", "KILL", *self._command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.log.parent,
                env=self._environment,
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """As an operator would, so that the daemon says its goodbyes."""
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(TIMEOUT)

    def wait_for_port(self, address):
        host, port = address.split(":")

        def listening():
            assert self.process.poll() is None, f"it ended:\n{self.log.read_text()[-6000:]}"
            with socket.socket() as probe:
                return probe.connect_ex((host, int(port))) == 0

        wait_until(listening, f"{address}; see {self.log}")


class Cluster:
    """A configuration directory, and the daemons started from it in the caller's network."""

    def __init__(self, directory, settings, kdc=None, release=RELEASE):
        self._release = release
        self.directory = Path(directory)
        self.conf_dir = self.directory / "conf"
        self.conf_dir.mkdir(parents=True)
        self.settings = {"hadoop.tmp.dir": self.directory / "tmp"} | settings
        self._write_site_files(self.conf_dir, self.settings)
        # The machine's own name need not resolve inside a test's network namespace.
        hosts = self.directory / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        self._flags = [f"-Djdk.net.hosts.file={hosts}"]
        if kdc:
            self._flags.append(f"-Djava.security.krb5.conf={kdc.config}")
        self._environment = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
        # As on a real cluster, a NodeManager passes this on to its containers.
        self._environment["HADOOP_CONF_DIR"] = str(self.conf_dir)
        self.daemons = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for daemon in self.daemons.values():
            daemon.kill()

    def start(self, name, main_class, *arguments, settings=None, runner=(), jars=None):
        """Starts a daemon with `settings` over the cluster's, and does not wait for it.

        `runner` goes before the command, and `jars` takes the place of Hadoop's class path.
        """
        home = self.directory / name
        # HDFS insists on its web pages, which are not in the jars.
        for pages in "hdfs", "datanode", "static":
            (home / "webapps" / pages).mkdir(parents=True)
        self._write_site_files(home, self.settings | (settings or {}))
        command = [
            *runner,
            *java(self._release),
            *self._flags,
            f"-Djava.io.tmpdir={home}",
            f"-Dhadoop.log.dir={home}",
            "-cp",
            f"{home}:{jars or classpath(self._release)}",
            main_class,
            *arguments,
        ]
        self.daemons[name] = Daemon(command, home / "log", self._environment)
        return self.daemons[name]

    def run(self, name, main_class, *arguments, settings=None):
        """Runs one of Hadoop's tools to its end, and returns its output."""
        tool = self.start(name, main_class, *arguments, settings=settings)
        assert tool.process.wait(TIMEOUT) == 0, tool.log.read_text()[-6000:]
        return tool.log.read_text()

    def start_resource_manager(self, rm_id=None):
        own = {"yarn.resourcemanager.ha.id": rm_id} if rm_id else {}
        return self.start(rm_id or "rm", RESOURCE_MANAGER, settings=own)

    def start_node_manager(self, name="nm", settings=None):
        own = {
            "yarn.nodemanager.hostname": "localhost",
            "yarn.nodemanager.address": free_address(),
            "yarn.nodemanager.localizer.address": free_address(),
            "yarn.nodemanager.webapp.address": free_address(),
            "yarn.nodemanager.local-dirs": self.directory / name / "local",
            "yarn.nodemanager.log-dirs": self.directory / name / "logs",
            "yarn.nodemanager.resource.memory-mb": 4096,
            "yarn.nodemanager.resource.cpu-vcores": 4,
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.vmem-check-enabled": "false",
        }
        return self.start(name, NODE_MANAGER, settings=own | (settings or {}))

    def start_name_nodes(self, *nn_ids):
        """Formats a file system, and starts one NameNode for each id, or one without HA."""
        names = nn_ids or ["nn"]
        own = {
            name: {"dfs.namenode.name.dir": (self.directory / f"{name}-data").as_uri()}
            | ({"dfs.ha.namenode.id": name} if nn_ids else {})
            for name in names
        }
        first, *others = names
        self.run("format", NAME_NODE, "-format", "-force", settings=own[first])
        for name in others:
            shutil.copytree(self.directory / f"{first}-data", self.directory / f"{name}-data")
        return [self.start(name, NAME_NODE, settings=own[name]) for name in names]

    def start_data_node(self):
        own = {f"dfs.datanode.{port}address": free_address() for port in ("", "ipc.", "http.")}
        return self.start("dn", DATA_NODE, settings=own | {"dfs.datanode.hostname": "localhost"})

    @staticmethod
    def _write_site_files(directory, settings):
        files = {"core-site.xml": {}, "hdfs-site.xml": {}, "yarn-site.xml": {}}
        for key, value in settings.items():
            family = {"dfs": "hdfs", "yarn": "yarn"}.get(key.partition(".")[0], "core")
            files[f"{family}-site.xml"][key] = value
        for name, content in files.items():
            (directory / name).write_text(site_xml(content))
        (directory / "log4j.properties").write_text(LOG_SETTINGS)


def yarn_settings(*rm_ids):
    """For one ResourceManager or, with ids, for several that are switched by hand."""
    settings = {
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
        "yarn.resourcemanager.connect.retry-interval.ms": 200,
        "yarn.resourcemanager.client.thread-count": 2,
        "yarn.resourcemanager.resource-tracker.client.thread-count": 2,
        "yarn.resourcemanager.scheduler.client.thread-count": 2,
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
        "yarn.scheduler.capacity.maximum-am-resource-percent": 1,
    }
    if rm_ids:
        settings |= {
            "yarn.resourcemanager.ha.enabled": "true",
            "yarn.resourcemanager.ha.rm-ids": ",".join(rm_ids),
            "yarn.resourcemanager.ha.automatic-failover.enabled": "false",
        }
    for suffix in [f".{rm_id}" for rm_id in rm_ids] or [""]:
        settings[f"yarn.resourcemanager.hostname{suffix}"] = "localhost"
        for service in ("", "resource-tracker.", "scheduler.", "admin.", "webapp."):
            settings[f"yarn.resourcemanager.{service}address{suffix}"] = free_address()
    return settings


def hdfs_settings(directory, *nn_ids):
    """For one NameNode or, with ids, for the name service `main`, switched by hand."""
    settings = {"dfs.namenode.handler.count": 2, "dfs.namenode.resource.du.reserved": 0}
    if not nn_ids:
        return settings | {
            "fs.defaultFS": f"hdfs://{free_address()}",
            "dfs.namenode.http-address": free_address(),
        }
    for nn_id in nn_ids:
        settings[f"dfs.namenode.rpc-address.main.{nn_id}"] = free_address()
        settings[f"dfs.namenode.http-address.main.{nn_id}"] = free_address()
    return settings | {
        "fs.defaultFS": "hdfs://main",
        "dfs.nameservices": "main",
        "dfs.ha.namenodes.main": ",".join(nn_ids),
        "dfs.namenode.shared.edits.dir": Path(directory, "shared-edits").as_uri(),
        "dfs.client.failover.proxy.provider.main": (
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        ),
    }


def kerberos_settings(kdc, protection="privacy"):
    from tests.support.kdc import REALM

    keytab = kdc.keytab(*(f"{name}/localhost" for name in ("rm", "nm", "nn", "dn", "HTTP")))
    return {
        "hadoop.security.authentication": "kerberos",
        "hadoop.rpc.protection": protection,
        "hadoop.security.auth_to_local": "RULE:[2:$1](rm|nm|nn|dn)s/.*/hadoop/\nDEFAULT",
        "yarn.resourcemanager.principal": f"rm/_HOST@{REALM}",
        "yarn.resourcemanager.keytab": keytab,
        "yarn.nodemanager.principal": f"nm/_HOST@{REALM}",
        "yarn.nodemanager.keytab": keytab,
        "dfs.datanode.kerberos.principal": f"dn/_HOST@{REALM}",
        "dfs.datanode.keytab.file": keytab,
        "dfs.data.transfer.protection": protection,
        "ignore.secure.ports.for.testing": "true",
        "dfs.web.authentication.kerberos.keytab": keytab,
        "dfs.namenode.kerberos.principal": f"nn/_HOST@{REALM}",
        "dfs.namenode.keytab.file": keytab,
        "dfs.web.authentication.kerberos.principal": f"HTTP/_HOST@{REALM}",
        "dfs.block.access.token.enable": "true",
    }
