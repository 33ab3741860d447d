"""Runs the containers of ripstop.yaml from the image, as a kubelet would, with no kubelet.

A node is a network namespace, and a folder that has a shell and no Python.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tarfile
import urllib.error
import urllib.request
from contextlib import ExitStack

from ripstop.kernel.netns import NetNamespace
from tests.support.controller import eventually
from tests.support.kubernetes import PORT, manifest

NAMESPACE = "ripstop-system"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def shell(namespace, script):
    with namespace.entered():
        return subprocess.check_output(["sh", "-ec", script], text=True, timeout=60)


class Image:
    def __init__(self, archive, root):
        self.root = root
        with tarfile.open(archive) as tar:

            def blob(descriptor):
                return tar.extractfile("blobs/" + descriptor["digest"].replace(":", "/")).read()

            listed = json.loads(blob(json.load(tar.extractfile("index.json"))["manifests"][0]))
            self.config = json.loads(blob(listed["config"]))["config"]
            for layer in listed["layers"]:
                subprocess.run(["tar", "-xC", root], input=blob(layer), check=True)


class Node(ExitStack):
    def __init__(self, k8s, image, folder, name, address):
        super().__init__()
        self.k8s, self.image, self.name, self.address = k8s, image, name, address
        self.folder, self.root = folder, folder / "root"
        for path in ("proc", "run/systemd/system", "etc/systemd/system", "var/lib/kubelet/pods"):
            (self.root / path).mkdir(parents=True)
        listing = subprocess.check_output(["ldd", "/bin/sh"], text=True)
        files = ["/bin/sh", *re.findall(r"(/\S+) \(0x", listing)]
        subprocess.run(["cp", "-L", "--parents", *files, self.root], check=True)
        (systemctl := self.root / "bin/systemctl").write_text("#!/bin/sh\nexit 1\n")
        systemctl.chmod(0o755)
        self.namespace = self.enter_context(NetNamespace.create())

    def register(self):
        addresses = [{"type": "InternalIP", "address": self.address}]
        self.k8s.create(manifest("Node", self.name) | {"status": {"addresses": addresses}})

    def run(self, *command, stdin="", **variables):
        """One of the node's own programs."""
        script = f'mount -t proc proc {self.root}/proc; exec chroot {self.root} "$@"'
        with self.namespace.entered():
            return subprocess.run(
                ["unshare", "--mount", "sh", "-ec", script, "sh", *command],
                input=stdin,
                env={"PATH": "/usr/sbin:/usr/bin:/bin", **variables},
                capture_output=True,
                text=True,
                timeout=120,
            )

    def files(self):
        return sorted(str(p.relative_to(self.root)) for p in self.root.rglob("*") if p.is_file())


class Pod(ExitStack):
    """Of `daemonset/ripstop-agent` or `deployment/ripstop-controller`."""

    def __init__(self, node, workload):
        super().__init__()
        self.node, self._k8s = node, node.k8s
        kind, name = workload.split("/")
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}s/{name}"
        self.spec = self._k8s.call("GET", path)["spec"]["template"]["spec"]
        body = manifest("Pod", f"{name}-{os.urandom(3).hex()}", NAMESPACE, self.spec)
        body["spec"] |= {"nodeName": node.name, "terminationGracePeriodSeconds": 0}
        self.body = self._k8s.create(body)
        self.folder = node.folder / body["metadata"]["name"]
        self.folder.mkdir()
        self._log = self.folder / "log"
        self._process = None
        self.callback(self.stop)
        self.sync_volumes()

    def token(self, **spec):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": self.body["metadata"]["name"]}
        path = f"{CORE}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        request = {"spec": {"boundObjectRef": bound, **spec}}
        return self._k8s.call("POST", path, request)["status"]["token"]

    def sync_volumes(self):
        self.volumes = {each["name"]: self._volume(each) for each in self.spec["volumes"]}

    def _volume(self, volume):
        if host := volume.get("hostPath"):
            path = self.node.root / host["path"].lstrip("/")
            is_file = host.get("type") == "FileOrCreate"
            path.touch() if is_file else path.mkdir(parents=True, exist_ok=True)
            return path
        path = self.folder / volume["name"]
        path.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", ()):
            if token := source.get("serviceAccountToken"):
                files = {token["path"]: self.token(audiences=[token["audience"]])}
            else:
                name = source["configMap"]["name"]
                files = self._k8s.call("GET", f"{CORE}/configmaps/{name}")["data"]
            for name, text in files.items():
                (path / "new").write_text(text)
                (path / "new").rename(path / name)
        return path

    def _mounts(self, container):
        mounts = {m["mountPath"]: self.volumes[m["name"]] for m in container["volumeMounts"]}
        path = f"{CORE}/serviceaccounts/{self.spec['serviceAccountName']}"
        if self._k8s.call("GET", path).get("automountServiceAccountToken", True):
            mounts[_ACCOUNT] = account = self.folder / "account"
            if not account.exists():
                account.mkdir()
                (account / "token").write_text(self.token())
                (account / "namespace").write_text(NAMESPACE)
                shutil.copy(self._k8s.ca, account / "ca.crt")
        return mounts | {"/proc": "/proc", "/dev": "/dev"}

    def _variables(self, container):
        node = self.node
        fields = {"spec.nodeName": node.name, "metadata.namespace": NAMESPACE}
        fields |= {"status.hostIP": node.address, "status.hostIPs": node.address}
        variables = dict(each.split("=") for each in node.image.config["Env"])
        variables |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(PORT)}
        for each in container["env"]:
            field = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[each["name"]] = fields[field] if field else each["value"]
        return variables

    def _spawn(self, container, arguments=None, **options):
        variables = self._variables(container)
        given = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], a) for a in container["args"]]
        own = self.folder / f"container-{os.urandom(3).hex()}"
        layers = f"lowerdir={self.node.image.root},upperdir={own}/changes,workdir={own}/work"
        lines = [f"mkdir -p {own}/root {own}/changes {own}/work; cd {own}"]
        lines.append(f"mount -t overlay overlay -o {layers} root")
        for inside, outside in self._mounts(container).items():
            make = "touch" if os.path.isfile(outside) else "mkdir -p"  # noqa: PTH113
            lines.append(f"{make} root{inside}; mount --rbind {outside} root{inside}")
        if container["securityContext"].get("readOnlyRootFilesystem"):
            lines.append("mount -o remount,bind,ro root")
        command = ["chroot", "root", *self.node.image.config["Entrypoint"], *(arguments or given)]
        lines.append("exec " + shlex.join(command))
        with self.node.namespace.entered():
            return subprocess.Popen(
                ["unshare", "--mount", "sh", "-ec", "\n".join(lines)],
                env=variables,
                text=True,
                start_new_session=True,
                **options,
            )

    def _to_end(self, container, arguments=None, stdin=""):
        process = self._spawn(
            container, arguments, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        )
        output = process.communicate(stdin, timeout=180)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def init(self):
        [container] = self.spec["initContainers"]
        return self._to_end(container)

    def ripstop(self, *arguments, stdin=""):
        """As `kubectl exec`."""
        done = self._to_end(self.spec["containers"][0], arguments, stdin)
        assert done.returncode < 2, done.stderr
        return done.stdout

    def start(self):
        with self._log.open("a") as log:
            self._process = self._spawn(self.spec["containers"][0], stdout=log, stderr=log)
        return self

    def stop(self, how=signal.SIGTERM):
        if self._process:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None
            assert "Traceback" not in self.log(), self.log()

    def log(self):
        return self._log.read_text()

    def has_ended(self):
        return self._process.poll() is not None

    def readiness(self):
        assert not self.has_ended(), self.log()
        url = "http://{host}:{port}{path}".format_map(
            self.spec["containers"][0]["readinessProbe"]["httpGet"]
        )
        try:
            with self.node.namespace.entered():
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with direct.open(url, timeout=30) as answer:
                    return answer.read().decode().strip()
        except urllib.error.HTTPError as error:
            with error:
                return error.read().decode().strip()
        except OSError as error:
            return str(error)

    def until(self, readiness="ok"):
        def has_it():
            now = self.readiness()
            return now == "ok" if readiness == "ok" else readiness in now

        try:
            eventually(has_it, 120)
        except AssertionError as error:
            raise AssertionError(f"{self.readiness()}\n{self.log()}") from error
        return self


class Workload:
    """A pod that the node's own copy of the plugin has attached. It listens on 8080."""

    def __init__(self, node, body):
        uid = node.k8s.create(body)["metadata"]["uid"]
        self.namespace = node.enter_context(NetNamespace.create())
        network = json.loads((node.root / "etc/cni/net.d/10-ripstop.conflist").read_text())
        name = body["metadata"]["name"]
        done = node.run(
            "/opt/cni/bin/ripstop-cni",
            stdin=json.dumps({"cniVersion": "1.0.0", "name": "ripstop", **network["plugins"][0]}),
            CNI_COMMAND="ADD",
            CNI_CONTAINERID=uid,
            CNI_NETNS=self.namespace.path,
            CNI_IFNAME="eth0",
            CNI_ARGS=f"K8S_POD_NAMESPACE=default;K8S_POD_NAME={name};K8S_POD_UID={uid}",
        )
        assert not done.returncode, done.stdout + done.stderr
        self.address = json.loads(done.stdout)["ips"][0]["address"].partition("/")[0]
        with self.namespace.entered():
            node.enter_context(socket.create_server(("", 8080), backlog=4096))


def connects(namespace, address, port=8080, patience=30):
    with namespace.entered(), socket.socket() as client:
        client.settimeout(patience)
        return client.connect_ex((address, port)) == 0
