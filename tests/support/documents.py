"""Small manifests, as the dicts that YAML would give."""

from ripstop.manifests import Document

CALICO = "projectcalico.org/v3"


def manifest(kind, name, spec, **metadata):
    return {
        "apiVersion": CALICO,
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def workload(name, node, address, **labels):
    spec = {
        "node": node,
        "interfaceName": f"cali{name}",
        "ipNetworks": [f"{address}/32"],
        "profiles": ["kns.default"],
    }
    return manifest("WorkloadEndpoint", name, spec, labels=labels)


def allow(name, source, destination, **spec):
    """A policy that lets the app `source` reach the app `destination`."""
    ingress = [{"action": "Allow", "source": {"selector": f"app == '{source}'"}}]
    spec = {"selector": f"app == '{destination}'", "ingress": ingress, **spec}
    return manifest("GlobalNetworkPolicy", name, spec)


def host_endpoint(node, name=None, role="web", **spec):
    """As `ripstop enforce` leaves it: open until a policy selects it."""
    spec = {"node": node, "interfaceName": "*", "profiles": ["projectcalico-default-allow"], **spec}
    return manifest("HostEndpoint", name or node, spec, labels={"role": role})


def host_policy(name, **spec):
    """It closes the web hosts, but for port 80."""
    rule = {"action": "Allow", "protocol": "TCP", "destination": {"ports": [80]}}
    spec = {"selector": "role == 'web'", "ingress": [rule], **spec}
    return manifest("GlobalNetworkPolicy", name, spec)


def texts(*manifests):
    return [Document.from_dict(body).to_json() for body in manifests]


def objects(*manifests):
    return {item.key: item for item in (Document.from_dict(body).object for body in manifests)}
