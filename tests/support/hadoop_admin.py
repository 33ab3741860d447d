"""Changing a real cluster through Hadoop's own descriptors, which spares a JVM for each step."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

from ripstop import rpc
from ripstop.hadoop import ApplicationId
from ripstop.hadoop.dynamic.json_method import find_method
from ripstop.hadoop.dynamic.proto_files import load_services
from tests.support.hadoop import JVM_FLAGS, RELEASE, TIMEOUT, classpath
from tests.support.peers import program

HA_PROTOCOL = "org.apache.hadoop.ha.HAServiceProtocol"
GENERATED_CLASSES = {
    "yarn": "org.apache.hadoop.yarn.proto.ApplicationClientProtocol",
    "scheduler": "org.apache.hadoop.yarn.proto.ApplicationMasterProtocol",
    "containers": "org.apache.hadoop.yarn.proto.ContainerManagementProtocol",
    "tracker": "org.apache.hadoop.yarn.proto.ResourceTracker",
    "hdfs": "org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos",
    HA_PROTOCOL: "org.apache.hadoop.ha.proto.HAServiceProtocolProtos",
}


@functools.cache
def descriptor_set():
    source = Path(__file__).with_name("DumpDescriptors.java")
    command = [program("java"), *JVM_FLAGS, "-cp", classpath(RELEASE), source]
    return subprocess.check_output([*command, *GENERATED_CLASSES.values()], timeout=TIMEOUT)


@functools.cache
def java_services():
    """Hadoop's own description of each protocol, under the keys of GENERATED_CLASSES."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(descriptor_set())
        file.flush()
        services = load_services(Path(file.name))
    by_class = {}
    for service in services:
        options = service.file.GetOptions()
        by_class[f"{options.java_package}.{options.java_outer_classname}"] = service
    return {protocol: by_class[name] for protocol, name in GENERATED_CLASSES.items()}


class Admin:
    def __init__(self, address, credentials=None):
        self._address = address
        self._credentials = credentials

    def call(self, protocol, method, **request):
        chosen = find_method(protocol, method, [java_services()[protocol]])
        options = {"credentials": self._credentials, "timeout": TIMEOUT}
        with rpc.get_proxy(chosen.protocol, self._address, **options) as proxy:
            return chosen.call(proxy, chosen.parse_request(json.dumps(request)))

    def make_active(self):
        self.call(HA_PROTOCOL, "transitionToActive", reqInfo={"reqSource": "REQUEST_BY_USER"})

    def make_directory(self, path, mode=0o755):
        self.call("hdfs", "mkdirs", src=path, masked={"perm": mode}, createParent=True)

    def make_file(self, path, mode=0o644):
        """An empty one, which needs no DataNode."""
        self.call(
            "hdfs",
            "create",
            src=path,
            masked={"perm": mode},
            clientName="test",
            createFlag=1,
            createParent=True,
            replication=2,
            blockSize=1 << 20,
            cryptoProtocolVersion=["ENCRYPTION_ZONES"],
        )

    def submit(self, name, command, launch=None, **context):
        """An application whose ApplicationMaster is a shell command."""
        new_id = self.call("yarn", "getNewApplication")["application_id"]
        context |= {
            "application_id": new_id,
            "application_name": name,
            "am_container_spec": {"command": [command], **(launch or {})},
            "resource": {"memory": 1024, "virtual_cores": 1},
            "maxAppAttempts": 1,
        }
        self.call("yarn", "submitApplication", application_submission_context=context)
        return ApplicationId(int(new_id["cluster_timestamp"]), new_id["id"])
