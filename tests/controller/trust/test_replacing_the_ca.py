"""The CA is replaced while the cluster runs."""

import asyncio
import json
import shutil

import pytest

from ripstop import rpc
from ripstop.messages.admin_pb2 import StatusRequest
from ripstop.messages.feed_pb2 import PollRequest
from ripstop.messages.trust_pb2 import RenewRequest
from ripstop.protocols import renewal
from ripstop.protocols.admin import AdminProtocol
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import CredentialsFile, new_key
from ripstop.protocols.trust.protocol import CredentialsProtocol
from tests.support.controller import eventually
from tests.support.secure import SecureCluster, run_command

REPLACE = "credentials replace-ca"


def waiting(cluster):
    return json.loads(cluster.admin(f"{REPLACE} --json"))["without_new_certificate"]


def trusted_by(path):
    return set(CredentialsFile.read(path).pem.certificates[1:])


def use(path, status=0):
    return run_command(f"status --credentials {path}", status=status)


async def test_a_running_host_changes_over_twice_and_fails_no_call(tmp_path, monkeypatch):
    monkeypatch.setattr(renewal, "_pause_before", lambda _: 0.05)

    def replace_twice():
        for _ in range(2):
            old = trusted_by(path)
            eventually(lambda: not waiting(cluster))
            assert old < trusted_by(path)
            cluster.admin(f"{REPLACE} --finish")
            eventually(lambda old=old: old.isdisjoint(trusted_by(path)))

    with SecureCluster(tmp_path, controllers=2) as cluster:
        path = cluster.issue("node", "web")
        target = Target.secured(cluster.addresses[::-1], path)
        renewer = asyncio.create_task(renewal.Renewer(target, path).run())
        replacing = asyncio.create_task(asyncio.to_thread(replace_twice))
        async with rpc.get_proxy(FeedProtocol, target.addresses, **target.proxy_options) as feed:
            while not replacing.done():
                await feed.poll.aio(PollRequest(node="web", snapshot=True))
                await asyncio.sleep(0.01)
            await replacing
            await feed.poll.aio(PollRequest(node="web", snapshot=True))
        renewer.cancel()


def test_the_old_ca_ends_only_when_all_have_changed_over_or_by_force(cluster):
    quick, slow = cluster.issue("admin", "quick"), cluster.issue("reader", "slow")
    token, opened = cluster.invite(), cluster.proxy(AdminProtocol, slow)
    opened.status(StatusRequest())
    assert "not being replaced" in cluster.admin(f"{REPLACE} --finish", status=2)
    assert waiting(cluster) == ["admin quick", "reader slow"]
    cluster.join("meanwhile", token=token)
    use(quick)
    assert waiting(cluster) == ["reader slow"]
    assert "reader slow" in cluster.admin(f"{REPLACE} --finish", status=2)
    opened.status(StatusRequest())

    assert "reader slow is shut out" in cluster.admin(f"{REPLACE} --finish --force")
    with pytest.raises(rpc.RemoteError, match="a CA that was replaced"):
        opened.status.with_options(retry=rpc.NO_RETRY)(StatusRequest())
    use(slow, status=2)
    cluster.join("late", token=token, status=2)
    states = {
        each["name"]: each["state"] for each in json.loads(cluster.admin("credentials list --json"))
    }
    assert states == {"quick": "valid", "meanwhile": "valid", "slow": "expired"}
    use(quick)
    assert trusted_by(quick) == trusted_by(cluster.issue("reader", "slow"))
    cluster.join("late")


def test_of_two_holders_of_one_certificate_only_one_goes_on(cluster):
    first = cluster.issue("admin")
    second = shutil.copy(first, first.with_name("copy.pem"))
    cluster.admin(REPLACE)
    use(first)
    assert "another copy" in use(second)
    cluster.admin(f"{REPLACE} --finish")
    use(first)
    use(second, status=2)


def test_a_holder_whose_new_certificate_was_lost_is_still_waited_for(cluster):
    path = cluster.issue("reader")
    cluster.admin(REPLACE)
    cluster.proxy(CredentialsProtocol, path).renew(RenewRequest(public_key=new_key().public_der))
    assert waiting(cluster) == ["reader someone"]
    use(path)
    assert waiting(cluster) == []


async def test_commands_that_renew_one_file_together_leave_it_valid(cluster):
    path = cluster.issue("reader")
    cluster.admin(REPLACE)
    targets = [Target.secured([cluster.address], path) for _ in range(3)]
    await asyncio.gather(*(renewal.renew_if_due(target, path) for target in targets))
    assert "warning" not in use(path)
    cluster.admin(f"{REPLACE} --finish")
    use(path)
