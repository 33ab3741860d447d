"""A staged domain rule is judged from real lookups, though no rule in force names a domain."""

import json
from contextlib import closing
from ipaddress import ip_address
from itertools import count

import pytest

from ripstop.lab.addressing import NAME_SERVER
from ripstop.lab.name_server import NameServer, look_up
from ripstop.manifests import loads
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP
from tests.support.controller import eventually
from tests.support.manifests import doc, pod
from tests.support.secure import run_command

pytestmark = pytest.mark.heavy

SITES = {"api.example": "198.51.100.7", "other.example": "198.51.100.8"}
STAGED = f"""
    types: [Egress]
    egress:
      - {{action: Allow, destination: {{nets: [{NAME_SERVER}/32]}}}}
      - {{action: Allow, destination: {{domains: [api.example]}}}}
"""


def has_name(row):
    return len(row) > 1


def test_only_the_other_domain_would_be_denied(open_lab, tmp_path):
    (staged := tmp_path / "staged.yaml").write_text(doc("StagedNetworkPolicy", "shop/out", STAGED))
    records = {(name, 4): ip_address(address) for name, address in SITES.items()}
    with (
        open_lab(loads(pod("shop/web")).documents, "--flow-log=all", hosts=1) as lab,
        closing(NameServer(lab.network.topology, records)),
    ):

        def ripstop(line, **options):
            return run_command(line, RIPSTOP_CONTROLLER=lab.address, **options)

        def visit(port):
            web = lab.cluster.end("shop/web")
            for name in SITES:
                look_up(lab.network.locate(web), name, 4, is_host=True)
            flows = [Flow(web, lab.cluster.end(address), TCP, port) for address in SITES.values()]
            assert all(seen.allowed for seen in lab.probe(flows))
            question = f"flows --json shop/web any tcp/{port}"
            found = eventually(lambda: len(f := json.loads(ripstop(question))["flows"]) > 1 and f)
            return {(*each["domains"], each["verdict"]) for each in found}

        ripstop(f"apply --wait -f {staged}")
        # On a busy machine the resolver may still be starting, and the first flows lack names.
        ports = count(1000)
        found = eventually(lambda: all(map(has_name, seen := visit(next(ports)))) and seen)
        assert found == {("api.example", "allow"), ("other.example", "would-deny")}
