"""A Kubernetes cluster whose nodes are guests. Its control plane runs outside them."""

import json
import runpy
import shutil
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import image
from tests.support.guests import images
from tests.support.guests.guest import GATEWAY
from tests.support.kubernetes import PORT, Kubernetes, kubernetes_program, manifest

NODES = ("node-1", "node-2")
POD_CIDR, CLUSTER_DNS = "10.244.0.0/16", "10.96.0.10"
BUSYBOX = "localhost/busybox:1"

_CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "crun"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [CLUSTER_DNS],
    "clusterDomain": "cluster.local",
    "runtimeRequestTimeout": "10m",
    # The rest spares an emulated processor.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "localStorageCapacityIsolation": False,
    "volumeStatsAggPeriod": "-1s",
}
_IMPORT = "ctr -n k8s.io images import"
_COREFILE = ".:53 {\n    errors\n    kubernetes cluster.local\n}\n"
_SERVICES = {
    "containerd": "/usr/bin/containerd",
    "kubelet": "/srv/kubelet --config /etc/kubernetes/kubelet.json --housekeeping-interval 10m "
    "--kubeconfig /etc/kubernetes/kubelet.kubeconfig --node-ip {address}",
    "kube-proxy": "/srv/kube-proxy --config /etc/kubernetes/kube-proxy.json",
}


def _disk(debian):
    """The node's programs, Ripstop's two images, and one that by default sleeps."""
    programs = [kubernetes_program(name) for name in ("kubelet", "kube-proxy", "coredns")]
    built, built_next = image.built(), image.built_next()

    def build(folder):
        files, root = folder / "files", folder / "busybox"
        (root / "bin").mkdir(parents=True)
        files.mkdir()
        shutil.copy(images.root(debian) / "bin/busybox", root / "bin")
        write_image = runpy.run_path(str(image.SCRIPTS / "archive.py"))["write_image"]
        sleep = ["/bin/busybox", "sleep", "1000000"]
        write_image(files / "busybox.tar", BUSYBOX, [root], sleep, is_exact_name=True)
        for file in (*programs, built / "ripstop-image.tar"):
            shutil.copy(file, files)
        _write_difference(files / "next-image.tar", built, built_next)
        options = ["-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", files]
        subprocess.run(["mke2fs", *options, folder / "disk.img", "2G"], check=True)
        shutil.rmtree(files)

    return (
        images.cached("kubernetes-node", [built_next.name, *programs, Path(__file__)], build)
        / "disk.img"
    )


def _write_difference(path, *folders):
    """The second image without the first one's blobs, which a pull would skip too."""
    first, second = (folder / "ripstop-image.tar" for folder in folders)
    with tarfile.open(first) as old, tarfile.open(second) as new, tarfile.open(path, "w") as rest:
        known = {name for name in old.getnames() if name.startswith("blobs/")}
        for member in new:
            if member.name not in known:
                rest.addfile(member, new.extractfile(member))


def _kube_proxy(mode):
    return json.dumps(
        {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": "/etc/kubernetes/kube-proxy.kubeconfig"},
            "clusterCIDR": POD_CIDR,
            "mode": mode,
        }
    )


def busybox_pod(name, node, namespace="default", labels=None, **container):
    variables = [{"name": "POD", "value": f"{namespace}/{name}"}]
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "image": BUSYBOX, "env": variables, **container}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return manifest("Pod", name, namespace, spec, labels=labels or {})


class Cluster(ExitStack):
    """`start` applies ripstop.yaml, and does nothing else for Ripstop but import its image."""

    def __init__(self, machines, folder):
        super().__init__()
        self._machines, self._folder = machines, folder
        self.mode = "iptables"

    def start(self):
        manifests = image.built() / "ripstop.yaml"
        disk = _disk(self._machines.debian)
        self.guests = {n: self._machines.start(n, installed=None, disk=disk) for n in NODES}
        with ThreadPoolExecutor() as threads:
            imports = threads.map(self._start_runtime, self.guests.values())
            k8s = Kubernetes(self._folder, manifests=manifests, address=GATEWAY, nodes=NODES)
            self.k8s = self.enter_context(k8s)
            self._start_control_plane()
            list(imports)
        self.on_each(self._start_kubelet)

    def on_each(self, action):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(action, self.guests.values()))

    def _start_control_plane(self):
        k8s = self.k8s
        config = f"--from-literal=config.conf={_kube_proxy(self.mode)}"
        k8s.kubectl("-nkube-system", "create", "configmap", "kube-proxy", config)
        ports = [{"name": each.lower(), "port": 53, "protocol": each} for each in ("UDP", "TCP")]
        spec = {"clusterIP": CLUSTER_DNS, "selector": {"app": "dns"}, "ports": ports}
        k8s.create(manifest("Service", "kube-dns", "kube-system", spec))
        common = [f"--kubeconfig={k8s.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        own = [f"--root-ca-file={k8s.ca}", "--node-monitor-grace-period=1h"]
        for name, options in (("kube-controller-manager", own), ("kube-scheduler", [])):
            with (self._folder / f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    [kubernetes_program(name), *common, *options], stderr=log
                )
            self.callback(process.wait)
            self.callback(process.kill)

    def _start_runtime(self, guest):
        guest.write("/etc/containerd/config.toml", _CONTAINERD)
        guest.write("/etc/sysctl.d/kubernetes.conf", "net.ipv4.ip_forward = 1\n")
        # As a pod's first process, busybox ignores SIGTERM, and a reboot would wait 90 s for it.
        guest.write("/etc/systemd/system.conf.d/stop.conf", "[Manager]\nDefaultTimeoutStopSec=10\n")
        guest.write("/root/pod_probes.py", Path(__file__).with_name("pod_probes.py").read_bytes())
        for name, command in _SERVICES.items():
            guest.write(
                f"/etc/systemd/system/{name}.service",
                "[Unit]\nAfter=networking.service\n[Service]\nRestart=always\nKillMode=process\n"
                f"Type={'notify' if name == 'containerd' else 'simple'}\nDelegate=yes\n"
                f"ExecStart={command.format(address=guest.address)}\n"
                "[Install]\nWantedBy=multi-user.target\n",
            )
        guest.run(
            f"""echo /dev/vdb /srv ext4 ro >>/etc/fstab; mount /srv
            echo 1 >/proc/sys/net/ipv4/ip_forward
            systemctl enable {" ".join(_SERVICES)}; systemctl start containerd
            for each in busybox ripstop-image; do {_IMPORT} /srv/$each.tar; done""",
            timeout=900,
        )

    def _start_kubelet(self, guest):
        cluster = {"server": f"https://{GATEWAY}:{PORT}", "certificate-authority": "ca.crt"}
        guest.write("/etc/kubernetes/ca.crt", self.k8s.ca.read_bytes())
        for program, token in (("kubelet", guest.name), ("kube-proxy", "kube-proxy")):
            config = {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": {"token": token}}],
            }
            guest.write(f"/etc/kubernetes/{program}.kubeconfig", json.dumps(config))
        guest.write("/etc/kubernetes/kubelet.json", json.dumps(_KUBELET))
        guest.write("/etc/kubernetes/kube-proxy.json", _kube_proxy(self.mode))
        guest.run("systemctl start kube-proxy kubelet")

    def start_dns(self, node):
        k8s = self.k8s
        k8s.kubectl("-nkube-system", "create", "serviceaccount", "coredns")
        account = "--serviceaccount=kube-system:coredns"
        k8s.kubectl("create", "clusterrolebinding", "coredns", "--clusterrole=view", account)
        self.guests[node].write("/etc/coredns/Corefile", _COREFILE)
        folders = {"programs": "/srv", "settings": "/etc/coredns"}
        body = busybox_pod(
            *("coredns", node, "kube-system", {"app": "dns"}),
            command=["/srv/coredns", "-conf", "/etc/coredns/Corefile"],
            volumeMounts=[{"name": name, "mountPath": path} for name, path in folders.items()],
        )
        body["spec"] |= {
            "serviceAccountName": "coredns",
            "automountServiceAccountToken": True,
            "volumes": [{"name": n, "hostPath": {"path": path}} for n, path in folders.items()],
        }
        k8s.create(body)

    def import_next_image(self):
        """Returns the manifest that installs it."""
        self.on_each(lambda guest: guest.run(f"{_IMPORT} /srv/next-image.tar", timeout=900))
        return image.built_next() / "ripstop.yaml"

    def use_mode(self, mode):
        def switch(guest):
            guest.write("/etc/kubernetes/kube-proxy.json", _kube_proxy(mode))
            guest.run(
                "systemctl stop kube-proxy; /srv/kube-proxy --cleanup || true;"
                "systemctl start kube-proxy"
            )

        if mode != self.mode:
            self.on_each(switch)
            self.mode = mode
        self.on_each(lambda guest: self.until(lambda: self._proxies(guest), f"{mode} mode"))

    def _proxies(self, guest):
        asked = "curl -sf 127.0.0.1:10249/proxyMode; curl -sf 127.0.0.1:10256/healthz"
        done = guest.run(asked, check=False)
        return not done.returncode and done.stdout.startswith(self.mode)

    def pods(self, namespace=""):
        scope = f"/namespaces/{namespace}" if namespace else ""
        return self.k8s.call("GET", f"/api/v1{scope}/pods")["items"]

    def agents(self):
        base = "/apis/apps/v1/namespaces/ripstop-system"
        return self.k8s.call("GET", f"{base}/daemonsets/ripstop-agent")

    def until_ready(self):
        """All pods, and Ripstop's three of the present template."""

        def is_ready():
            agents = self.agents()
            status, pods = agents["status"], self.pods()
            return (
                status.get("observedGeneration") == agents["metadata"]["generation"]
                and status.get("updatedNumberScheduled") == len(NODES)
                and len(self.pods("ripstop-system")) == len(NODES) + 1
                and all(map(_is_ready, pods))
            )

        self.until(is_ready, "ready pods", 900)

    def until(self, condition, what, seconds=240):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"no {what} in time\n{self.describe()}"
            time.sleep(2)
        return result

    def describe(self):
        logs = self.on_each(
            lambda guest: guest.run("tail -n 15 /var/log/pods/*/*/*.log", check=False).stdout
        )
        events = self.k8s.kubectl("get", "events", "-A", "--field-selector=type=Warning")
        return "\n".join([self.k8s.kubectl("get", "pods", "-A", "-owide"), events, *logs])

    def in_pods(self, node, function, *arguments, timeout=180):
        stdin = json.dumps([function, *arguments])
        done = self.guests[node].run("python3 -IS pod_probes.py", stdin=stdin, timeout=timeout)
        return json.loads(done.stdout)

    def _places(self):
        pods = {"{namespace}/{name}".format_map(p["metadata"]): p["spec"] for p in self.pods()}
        return {node: node for node in NODES} | {n: spec["nodeName"] for n, spec in pods.items()}

    @contextmanager
    def listening(self, ends):
        """Each is a pod and a TCP port."""
        places = self._places()
        with ThreadPoolExecutor() as threads:
            shares = {node: [end for end in ends if places[end[0]] == node] for node in NODES}
            listeners = [
                threads.submit(self.in_pods, node, "listen", share, "/run/enough", timeout=900)
                for node, share in shares.items()
            ]
            try:
                yield
            finally:
                self.on_each(lambda guest: guest.write("/run/enough", ""))
        for listener in listeners:
            listener.result()

    def outcomes(self, flows, patience=3):
        """Each flow starts at `namespace/pod` or at a node, and has an address and a TCP port."""
        places = self._places()

        def probe(guest):
            own = [flow for flow in flows if places[flow[0]] == guest.name]
            sent = [["" if source in NODES else source, *rest] for source, *rest in own]
            return zip(own, self.in_pods(guest.name, "connect", sent, patience), strict=True)

        return {flow: outcome for found in self.on_each(probe) for flow, outcome in found}

    def expect(self, expected, seconds=120):
        """Waits until the flows have these outcomes, all in one round."""
        deadline = time.monotonic() + seconds
        while (found := self.outcomes(list(expected))) != expected:
            wrong = {flow: found[flow] for flow in expected if found[flow] != expected[flow]}
            assert time.monotonic() < deadline, f"in {self.mode} mode, wrongly: {wrong}"


def _is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
