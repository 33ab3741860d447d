"""`ripstop import`, and what the model makes of its output."""

from ripstop.manifests import loads, to_yaml
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.policy import explain

HOST4, HOST6 = "192.0.2.2", "2001:db8::2"


class Imported:
    """The printed policy, on a host called h."""

    def __init__(self, text, addresses=(HOST4, HOST6)):
        self.text = text
        host = wildcard_host_endpoint("h", {}, addresses, "(test)")
        self.cluster = loads(f"{text}---\n{to_yaml([host.body])}").cluster()

    @property
    def rules(self):
        """As one-line rules, with None for any other."""
        documents = [each for each in loads(self.text).documents if each.key.kind != "Tier"]
        return [each.body["metadata"]["annotations"].get("ripstop/rule") for each in documents]

    def allows(self, peer, protocol, port=None, *, out=False, on="eth0"):
        ends = ("host:h", peer) if out else (peer, "host:h")
        return explain(self.cluster.on_interface(on), *ends, protocol, port).allowed
