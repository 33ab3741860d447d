"""Builds and drives the Java peer: Hadoop's own client and server, in one JVM."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.support.hadoop import HADOOP_2, RELEASE, classpath
from tests.support.kdc import REALM
from tests.support.peers import ROOT, program

SOURCES = ROOT / "tests" / "rpc" / "interop" / "java" / "peer"
SERVER_PRINCIPAL = f"peer/localhost@{REALM}"


class JavaError(Exception):
    """What the JVM threw, as `class: message`."""


class JavaPeer:
    def __init__(self, process, log):
        self._process = process
        self._log = log

    def order(self, do, *, kerberos=False, protection="authentication", conf=None, **details):
        """See Peer.java for the orders."""
        conf = {
            "hadoop.security.authentication": "kerberos" if kerberos else "simple",
            "hadoop.rpc.protection": protection,
            "peer.kerberos.principal": SERVER_PRINCIPAL,
            **(conf or {}),
        }
        print(
            json.dumps({"do": do, "conf": conf, **details}, default=str), file=self._process.stdin
        )
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        assert line, f"the JVM ended:\n{self._log.read_text()}"
        answer = json.loads(line)
        if "error" in answer:
            raise JavaError(answer["error"])
        return answer["result"]


@contextmanager
def java_peer(directory, kdc):
    # The peer uses ProtobufRpcEngine2, which Hadoop 2 lacks.
    jars = classpath("" if HADOOP_2 else RELEASE)
    environment = os.environ | {"CLASSPATH": f"{directory}:{jars}"}
    build = [program("javac"), "-proc:none", "-d", directory, *SOURCES.glob("*.java")]
    subprocess.run(build, env=environment, check=True)
    command = [
        program("java"),
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Xlog:disable",
        f"-Djava.security.krb5.conf={kdc.config}",
        "peer.Peer",
    ]
    log = directory / "peer.log"
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, text=True, env=environment
        ) as process,
    ):
        try:
            yield JavaPeer(process, log)
        finally:
            process.kill()
