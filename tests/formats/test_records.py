"""The store's records of version 2. Never write the files again once they are released.

They were taken while the cluster's CA was being replaced for the second time. Its keys are
throw-aways that protect nothing.
"""

import shutil
from pathlib import Path

import pytest

from ripstop import rpc
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import PollRequest
from ripstop.messages.hosts_pb2 import ClaimRequest, WorkloadSpec
from ripstop.messages.trust_pb2 import CredentialRecord
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import ControllerThread
from tests.support.secure import run_command

FILES = Path(__file__).parent / "2"


@pytest.mark.parametrize("file", ["records.db", "cluster.backup"])
def test_the_replacement_of_the_ca_and_the_reservations_go_on(tmp_path, file):
    if file == "records.db":
        shutil.copy(FILES / file, tmp_path / "store.db")
    else:
        run_command(f"restore {FILES / file} --data {tmp_path}")
    with ControllerThread(tmp_path) as server:
        authority = server.controller.authority.record
        assert (authority.generation, authority.next.generation) == (1, 2)
        held = CredentialRecord.FromString(server.controller.replica.get("credentials/node/a"))
        assert (held.generation, held.unconfirmed, bool(held.former_grant)) == (2, True, True)
        workload = WorkloadSpec(id="again", runtime="run", namespace="default", name="db")
        with rpc.get_proxy(HostsProtocol, server.address) as hosts:
            claim = hosts.claim(ClaimRequest(node="a", interface="calinew", workload=workload))
        assert claim.addresses == ["10.146.0.1"]


def test_a_rotation_of_wireguards_keys_goes_on(tmp_path):
    run_command(f"restore {FILES / 'encryption.backup'} --data {tmp_path}")
    with ControllerThread(tmp_path) as server, rpc.get_proxy(FeedProtocol, server.address) as feed:
        told = run_command("encryption status", status=1, RIPSTOP_CONTROLLER=server.address)
        share = map(ToDataplane.FromString, feed.poll(PollRequest(node="a")).updates)
    assert told.startswith("encryption is on, and rotating its keys")
    items = {each.host_update.hostname: each.host_update for each in share}
    phase = items["wireguard/"].encryption
    assert (phase.sends, phase.accepts) == (1, [1, 2])
    assert [each.generation for each in items["wireguard/b"].wireguard.keys] == [1]
