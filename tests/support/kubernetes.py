"""A real kube-apiserver on the loopback of the calling thread's network namespace."""

import http.client
import json
import ssl
import subprocess
import time
from contextlib import ExitStack, closing

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ripstop.integrations.kubernetes.resources import DEFINITIONS, RESOURCES
from tests.support.controller import eventually
from tests.support.etcd import Etcd
from tests.support.peers import CACHE, ROOT, missing

DEPLOY = ROOT / "deploy/kubernetes"
PORT = 6443
_ADMIN_TOKEN = "admin-token"
_ALONE = (
    "--authorization-mode=RBAC",
    "--endpoint-reconciler-type=none",
    "--disable-admission-plugins=ServiceAccount",
)
_WITH_NODES = (
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction",
    "--kubelet-preferred-address-types=InternalIP",
)


def kubernetes_program(name):
    found = sorted(CACHE.glob(f"kubernetes-*/{name}"))
    return str(found[-1]) if found else missing(f"{name}; tools/peers/kubernetes.sh unpacks it")


def manifest(kind, name, namespace="", spec=None, api_version="", **metadata):
    """`kind` is as in a Key, so NetworkPolicy is Calico's."""
    resource = next(r for r in RESOURCES if r.kind == kind and api_version in ("", r.api_version))
    metadata |= {"name": name} | ({"namespace": namespace} if namespace else {})
    return {**resource.header, "metadata": metadata, **({} if spec is None else {"spec": spec})}


def pod(name, namespace="default", node="here", annotations=None, **labels):
    container = {"name": "main", "image": "none", "env": [{"name": "KEY", "value": "hunter2"}]}
    spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0}
    return manifest("Pod", name, namespace, spec, labels=labels, annotations=annotations or {})


def allow_from(source, destination, namespace="default"):
    """A NetworkPolicy, named after the app that it guards."""
    spec = {
        "podSelector": {"matchLabels": {"app": destination}},
        "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": source}}}]}],
    }
    return manifest("KubernetesNetworkPolicy", destination, namespace, spec)


def definition(resource, namespaced=False):
    """The least CustomResourceDefinition, for the kinds whose definitions others ship."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": resource.api_version.split("/")[1], "served": True, "storage": True}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return {
        "apiVersion": DEFINITIONS.api_version,
        "kind": DEFINITIONS.kind,
        "metadata": {"name": resource.name, "annotations": approval},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def path_of(body):
    if body["kind"] == DEFINITIONS.kind:
        return f"{DEFINITIONS.path}/{body['metadata']['name']}"
    resource = next(r for r in RESOURCES if r.header.items() <= body.items())
    namespace = body["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{resource.path.rpartition('/')[0]}{scope}/{resource.plural}/{body['metadata']['name']}"


class Kubernetes(ExitStack):
    """`with Kubernetes(folder) as k8s:` has deploy/kubernetes applied.

    `k8s.kubeconfig` has exactly the shipped rights. The ports are fixed, so start it in a
    namespace of its own (the `netns` fixture).
    """

    def __init__(self, folder, *, manifests=DEPLOY, address="127.0.0.1", nodes=()):
        """With `nodes` it is set up for their kubelets, whose names are also their tokens."""
        super().__init__()
        self._manifests, self.address, self._nodes = manifests, address, nodes
        self.folder = folder
        self.ca = folder / "certificates/apiserver.crt"
        self.kubeconfig = folder / "controller.kubeconfig"
        self.admin_kubeconfig = folder / "admin.kubeconfig"
        self._log = folder / "apiserver.log"
        self._process = None

    def __enter__(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        users = [f"{_ADMIN_TOKEN},admin,1,system:masters", "kube-proxy,system:kube-proxy,2"]
        users += [f"{name},system:node:{name},{name},system:nodes" for name in self._nodes]
        (self.folder / "tokens.csv").write_text("\n".join([*users, ""]))
        with ExitStack() as stack:
            self.etcd = stack.enter_context(Etcd(self.folder))
            stack.callback(self.stop)
            self.start()
            self.write_kubeconfig(self.admin_kubeconfig, {"token": _ADMIN_TOKEN})
            self.kubectl("apply", "-f", self._manifests)
            self._await_definitions()
            self.write_kubeconfig(self.kubeconfig, {"token": self.token()})
            self.push(stack.pop_all())
        return self

    def start(self):
        command = [
            kubernetes_program("kube-apiserver"),
            f"--etcd-servers={self.etcd.urls[0]}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={PORT}",
            f"--cert-dir={self.ca.parent}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            f"--service-account-issuer=https://127.0.0.1:{PORT}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            *(_WITH_NODES if self._nodes else _ALONE),
        ]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 240
        while not self._is_ready():
            running = self._process.poll() is None and time.monotonic() < deadline
            assert running, f"the API server is not ready:\n{self._log.read_text()[-4000:]}"
            time.sleep(0.2)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _is_ready(self):
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def request(self, method, path, body=None, token=_ADMIN_TOKEN, content="application/json"):
        tls = ssl.create_default_context(cafile=self.ca)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content}
        with closing(
            http.client.HTTPSConnection(self.address, PORT, timeout=90, context=tls)
        ) as to:
            data = body if isinstance(body, bytes) else body and json.dumps(body)
            to.request(method, path, data, headers)
            response = to.getresponse()
            return response.status, response.read()

    def call(self, method, path, body=None, **options):
        status, answer = self.request(method, path, body, **options)
        assert status < 300, answer
        return json.loads(answer)

    def create(self, *bodies):
        """Returns the last one as stored."""
        return [self.call("POST", path_of(body).rpartition("/")[0], body) for body in bodies][-1]

    def patch(self, body, changes, part=""):
        content = "application/merge-patch+json"
        return self.call("PATCH", path_of(body) + part, changes, content=content)

    def delete(self, *bodies):
        for body in bodies:
            self.call("DELETE", path_of(body))

    def define(self, resource):
        self.create(definition(resource))
        self._await_definitions()

    def _await_definitions(self):
        """`kubectl wait` fails on a definition that has no conditions yet."""

        def is_established(each):
            conditions = each.get("status", {}).get("conditions") or ()
            return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)

        eventually(lambda: all(map(is_established, self.call("GET", DEFINITIONS.path)["items"])))

    def token(self, bound_to=None):
        """Of the controller's account. One that is bound to a Secret ends with that."""
        path = "/api/v1/namespaces/kube-system/serviceaccounts/ripstop-controller/token"
        secret = {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": bound_to}}
        return self.call("POST", path, {"spec": secret if bound_to else {}})["status"]["token"]

    def write_kubeconfig(self, file, user):
        cluster = {
            "server": f"https://{self.address}:{PORT}",
            "certificate-authority": str(self.ca),
        }
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        }
        file.write_text(json.dumps(config))
        return file

    def kubectl(self, *arguments, check=True):
        own = [f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        done = subprocess.run(
            [kubernetes_program("kubectl"), *own, *arguments],
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout
