"""The offline tools, as whole processes, beside network-config-analyzer on the same files.

The input is a set of three-tier applications, one a namespace, with Kubernetes and Calico
policies in the part of the language that both tools read. Before any figure is reported, both
must have found the same pairs of workloads connected.

For `matrix_rules_growth_10x`, ten workloads share policies in which every rule has a network and
a port of its own, so that no two of those networks can be judged together.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import progress, report
from tests.support.random_cluster import CALICO, random_cluster, to_yaml
from tests.support.random_policies import document

NCA_VERSION = "2.1.0"
NCA_HOME = Path(__file__).resolve().parents[1] / ".cache" / f"nca-{NCA_VERSION}"
RIPSTOP = (sys.executable, "-m", "ripstop")
APPS_A_NAMESPACE = 20
RULES_A_POLICY = 100
TIERS = ("front", "middle", "back")


def install_nca():
    """In an environment of its own, since it pins versions of libraries that Ripstop uses."""
    program = NCA_HOME / "bin" / "nca"
    if not program.exists():
        progress(f"installing network-config-analyzer {NCA_VERSION} into {NCA_HOME}")
        uv, environment = (
            Path(sys.executable).with_name("uv"),
            os.environ | {"UV_SYSTEM_CERTS": "1"},
        )
        package = f"network-config-analyzer=={NCA_VERSION}"
        for arguments in (
            ("venv", "--allow-existing", "--python", sys.executable, NCA_HOME),
            ("pip", "install", "--compile-bytecode", "--python", NCA_HOME, package),
        ):
            subprocess.run([uv, "--quiet", *arguments], check=True, env=environment)
    return program


def deployment(namespace, app, tier):
    labels = {"app": app, "tier": tier}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": app, "image": app}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    return document("apps/v1", "Deployment", app, spec, namespace=namespace)


def kubernetes_policy(rng, namespace, app, apps, namespaces):
    def peer():
        found = {"podSelector": {"matchLabels": {"app": rng.choice(apps)}}}
        if rng.random() < 0.3:
            found["namespaceSelector"] = {"matchLabels": {"team": rng.choice(namespaces)}}
        return found

    def ports():
        return [{"protocol": "TCP", "port": port} for port in rng.sample(range(8000, 8040), 2)]

    spec = {
        "podSelector": {"matchLabels": {"app": app}},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [peer(), peer()], "ports": ports()} for _ in range(2)],
    }
    if rng.random() < 0.4:
        inside = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"tier": "back"}}}
        block = {"ipBlock": {"cidr": f"203.0.113.{16 * rng.randrange(8)}/28"}}
        spec["policyTypes"].append("Egress")
        spec["egress"] = [
            {"to": [inside, peer()]},
            {"to": [block], "ports": [{"protocol": "TCP", "port": 443}]},
            {"ports": [{"protocol": "UDP", "port": 53}]},
        ]
    return document("networking.k8s.io/v1", "NetworkPolicy", app, spec, namespace=namespace)


def calico_policy(rng, namespace, app, apps, order):
    first = rng.randrange(8000, 8030)
    allowed = {"source": {"selector": f"tier == '{rng.choice(TIERS)}'"}, "protocol": "TCP"}
    rules = [
        {"action": "Deny", "source": {"selector": f"app == '{rng.choice(apps)}'"}},
        {"action": "Allow", **allowed, "destination": {"ports": [f"{first}:{first + 9}"]}},
    ]
    spec = {"order": order, "selector": f"app == '{app}'", "types": ["Ingress"], "ingress": rules}
    return document(CALICO, "NetworkPolicy", app, spec, namespace=namespace)


def write_applications(folder, size):
    """`size` workloads, and as many policies."""
    rng = random.Random(size)
    folder.mkdir()
    namespaces = [f"team{index}" for index in range(size // APPS_A_NAMESPACE)]
    apps = [f"app{index}" for index in range(APPS_A_NAMESPACE)]
    for namespace in namespaces:
        manifests = [document("v1", "Namespace", namespace, {}, labels={"team": namespace})]
        for index, app in enumerate(apps):
            manifests.append(deployment(namespace, app, TIERS[index % len(TIERS)]))
            if index % 4:
                manifests.append(kubernetes_policy(rng, namespace, app, apps, namespaces))
            else:
                manifests.append(calico_policy(rng, namespace, app, apps, order=index))
        (folder / f"{namespace}.yaml").write_text(to_yaml(manifests))
    return folder


def write_rules(file, count):
    """Half are for ingress and half for egress, and every fifth is a Deny."""

    def rule(number):
        nets = {"nets": [f"172.{16 + number // 250}.{number % 250}.0/24"]}
        ports = {"ports": [10_000 + 2 * number]}
        peers = {"source": nets, "destination": ports}
        return {"action": "Allow" if number % 5 else "Deny", "protocol": "TCP"} | (
            peers if number % 2 else {"destination": nets | ports}
        )

    manifests = [deployment("default", f"app{n}", TIERS[n % len(TIERS)]) for n in range(10)]
    for first in range(0, count, RULES_A_POLICY):
        rules = list(map(rule, range(first, first + RULES_A_POLICY)))
        selector = f"tier != '{TIERS[first // RULES_A_POLICY % len(TIERS)]}'"
        spec = {"selector": selector, "ingress": rules[1::2], "egress": rules[::2]}
        manifests.append(document(CALICO, "GlobalNetworkPolicy", f"partners-{first}", spec))
    file.write_text(to_yaml(manifests))
    return file


def timed(*command, runs):
    """The median wall time, and the output."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - start)
        if done.returncode > 1 or not done.stdout:
            sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return statistics.median(times), done.stdout


def connected_by_ripstop(folder):
    links = json.loads(timed(*RIPSTOP, "matrix", "-f", folder, "--json", runs=1)[1])["allowed"]
    pairs = ((a, b) for link in links for a in link["sources"] for b in link["destinations"])
    return {(a, b) for a, b in pairs if a != b and a.startswith("team") and b.startswith("team")}


def connected_by_nca(output):
    pairs = re.findall(r"^(team\S+?)\[\w+\] => (team\S+?)\[\w+\] : ", output, re.MULTILINE)
    return {(a, b) for a, b in pairs if a != b}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--size", type=int, default=200, help="workloads, and policies")
    options = parser.parse_args()
    nca, size = install_nca(), options.size
    with tempfile.TemporaryDirectory() as scratch:
        small, base, large = (
            write_applications(Path(scratch, name), count)
            for name, count in (("small", APPS_A_NAMESPACE), ("base", size), ("large", 10 * size))
        )
        tangle = Path(scratch, "tangle.yaml")
        tangle.write_text(to_yaml(random_cluster(1, workloads=1000, policies=200, namespaces=20)))

        progress("ripstop")
        question = ("team0/app1", "team0/app2", "tcp/8000")
        explain_s, _ = timed(*RIPSTOP, "explain", "-f", small, *question, runs=7)
        check_s, _ = timed(*RIPSTOP, "check", base, runs=5)
        check_10x_s, _ = timed(*RIPSTOP, "check", large, runs=3)
        matrix_s, _ = timed(*RIPSTOP, "matrix", "-f", base, runs=5)
        matrix_1000_s, _ = timed(*RIPSTOP, "matrix", "-f", tangle, "--json", runs=1)
        rules_s, rules_10x_s = (
            timed(*RIPSTOP, "matrix", "-f", write_rules(Path(scratch, "rules.yaml"), n), runs=3)[0]
            for n in (500, 5000)
        )

        # Its default output goes on to compress the answer into rules, which takes longer.
        progress("network-config-analyzer")
        query = ("--connectivity", "-r", base, "--output_format", "txt_no_fw_rules")
        nca_s, output = timed(nca, *query, runs=1)
        ours, theirs = connected_by_ripstop(base), connected_by_nca(output)
    if ours != theirs or not ours:
        sys.exit(f"the tools disagree on {len(ours ^ theirs)} pairs: {sorted(ours ^ theirs)[:5]}")
    figures = {
        "matrix_vs_nca": nca_s / matrix_s,
        "matrix_s": matrix_s,
        "nca_s": nca_s,
        "connected_pairs": len(ours),
        "growth_10x": check_10x_s / check_s,
        "check_s": check_s,
        "check_10x_s": check_10x_s,
        "matrix_rules_growth_10x": rules_10x_s / rules_s,
        "matrix_rules_s": rules_s,
        "matrix_rules_10x_s": rules_10x_s,
        "explain_s": explain_s,
        "matrix_1000_s": matrix_1000_s,
    }
    report(figures, as_json=options.json)


if __name__ == "__main__":
    main()
