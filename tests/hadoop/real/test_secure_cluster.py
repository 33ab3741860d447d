"""Our clients on two ResourceManagers and two NameNodes, with Kerberos and privacy."""

import asyncio
import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from google.protobuf.wrappers_pb2 import StringValue

from ripstop import hadoop, rpc
from ripstop.hadoop import (
    Configuration,
    HdfsClient,
    NodeId,
    NodeState,
    Resource,
    RMProxy,
    YarnClient,
)
from ripstop.rpc.security import KerberosAuth, KerberosLogin, write_token_file
from tests.support.hadoop import (
    Cluster,
    hdfs_settings,
    kerberos_settings,
    wait_until,
    yarn_settings,
)
from tests.support.hadoop_admin import Admin
from tests.support.hadoop_tracker import kinds, running_node, until
from tests.support.kdc import REALM, Kdc

pytestmark = pytest.mark.heavy

TICKET_LIFE = 8
RPC_ADDRESS = "dfs.namenode.rpc-address.main"


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kdc):
    directory = tmp_path_factory.mktemp("secure")
    settings = yarn_settings("rm1", "rm2") | hdfs_settings(directory, "nn1", "nn2")
    settings |= kerberos_settings(kdc)
    settings["dfs.namenode.state.context.enabled"] = "true"
    with Cluster(directory, settings, kdc) as cluster:
        cluster.start_resource_manager("rm1")
        cluster.start_resource_manager("rm2")
        cluster.start_name_nodes("nn1", "nn2")
        cluster.conf = Configuration(cluster.conf_dir)
        operator = KerberosLogin("nn/localhost", settings["dfs.namenode.keytab.file"])
        cluster.operator = KerberosAuth(f"*/localhost@{REALM}", operator)
        cluster.admins = {}
        for name in "rm1", "rm2", "nn1", "nn2":
            key = "yarn.resourcemanager.admin.address" if "rm" in name else RPC_ADDRESS
            cluster.daemons[name].wait_for_port(settings[f"{key}.{name}"])
            cluster.admins[name] = Admin(settings[f"{key}.{name}"], cluster.operator)
        # The second of each, so that every client first meets a standby.
        cluster.admins["rm2"].make_active()
        cluster.admins["nn2"].make_active()
        cluster.admins["nn2"].make_file("/data/report")
        submit(cluster, "rm2", "first")
        yield cluster


def submit(cluster, rm_id, name):
    address = cluster.settings[f"yarn.resourcemanager.address.{rm_id}"]
    Admin(address, cluster.operator).submit(name, "true", unmanaged_am=True)


def names(entries):
    return [entry.name for entry in entries]


@pytest.fixture(scope="module")
def alice(kdc):
    return KerberosLogin("alice", kdc.keytab("alice"))


def test_the_command_uses_the_ticket_cache_or_a_keytab(cluster, kdc, alice, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(cluster.conf_dir))

    def call(*arguments):
        command = [sys.executable, "-m", "ripstop", "rpc", "call", "conf", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    no_ticket = call("yarn", "getApplications")
    assert (no_ticket.returncode, "kinit" in no_ticket.stderr) == (1, True)

    with_keytab = call("yarn", "getApplications", "--keytab", alice.keytab)
    assert json.loads(with_keytab.stdout)["applications"][0]["name"] == "first"

    monkeypatch.setenv("KRB5CCNAME", kdc.kinit("alice", alice.keytab))
    with_ticket = call("hdfs", "getFileInfo", '{"src": "/data/report"}')
    assert json.loads(with_ticket.stdout)["fs"]["file_type"] == "FILE"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("hadoop.security.authentication", "simple", "SIMPLE authentication is not enabled"),
        ("hadoop.rpc.protection", "integrity", "privacy"),
        ("dfs.namenode.kerberos.principal", f"hdfs/_HOST@{REALM}", "nn/localhost"),
    ],
)
def test_a_wrong_setting_names_its_cause(cluster, kdc, alice, monkeypatch, key, value, message):
    monkeypatch.setenv("KRB5CCNAME", kdc.kinit("alice", alice.keytab))
    with (
        HdfsClient.from_configuration(Configuration(cluster.conf_dir, {key: value})) as hdfs,
        pytest.raises(rpc.RpcError, match=message),
    ):
        hdfs.status("/")


def test_a_job_needs_only_its_delegation_tokens(cluster, alice, tmp_path, monkeypatch):
    rm_addresses = [cluster.settings[f"yarn.resourcemanager.address.rm{n}"] for n in (1, 2)]
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", f"{tmp_path}/gone,{tmp_path}/tokens")
    for kind, service, look, expected in [
        (HdfsClient, "ha-hdfs:main", lambda hdfs: hdfs.listing("hdfs://main/data"), "report"),
        (YarnClient, ",".join(rm_addresses), YarnClient.applications, "first"),
    ]:
        with kind.from_configuration(cluster.conf, login=alice) as owner:
            first, second = (owner.get_delegation_token("alice") for _ in range(2))
            assert first.service == service.replace("localhost", "127.0.0.1")
            assert owner.renew_delegation_token(first) > datetime.now(UTC)
            write_token_file(tmp_path / "tokens", [first])
            with kind.from_configuration(cluster.conf) as job:
                assert names(look(job)) == [expected]

            owner.cancel_delegation_token(first)
            with kind.from_configuration(cluster.conf) as job:
                with pytest.raises(rpc.InvalidTokenError):
                    look(job)
                write_token_file(tmp_path / "tokens", [second])
                assert names(look(job)) == [expected]


class Groups(rpc.Protocol, name="org.apache.hadoop.tools.GetUserMappingsProtocol"):
    @rpc.method(idempotent=True)
    def get_groups_for_user(self, request: StringValue) -> StringValue: ...


@pytest.mark.parametrize("pattern", [f"*@{REALM}", f"{{nn,hdfs}}/*@{REALM}"])
def test_a_users_own_protocol(cluster, alice, pattern):
    settings = {
        "fs.defaultFS": "hdfs://main:8020",
        "dfs.namenode.kerberos.principal.pattern": pattern,
        "dfs.client.failover.resolve-needed.main": "true",
    }
    conf = Configuration(cluster.conf_dir, settings)
    with hadoop.get_proxy(Groups, "hdfs", conf=conf, login=alice) as groups:
        assert groups.get_groups_for_user(StringValue(value="root")).value == "root"


def test_the_states_of_servers_and_a_write_that_meets_an_observer(cluster):
    def server(name):
        login = cluster.operator.login
        return hadoop.HAServiceClient.from_configuration(cluster.conf, address=name, login=login)

    for name, state in {"rm1": "STANDBY", "rm2": "ACTIVE", "nn2": "ACTIVE"}.items():
        with server(name) as each:
            each.monitor_health()
            assert each.status().state.name == state
    with server("nn1") as first:
        first.transition_to_observer()
        try:
            assert first.status().state is hadoop.HAServiceState.OBSERVER
            with pytest.raises(hadoop.ServiceFailedError):
                first.transition_to_active()
            both = [cluster.settings[f"{RPC_ADDRESS}.nn{n}"] for n in (1, 2)]
            Admin(both, cluster.operator).make_directory("/written")
        finally:
            first.transition_to_standby()


# Last, since it leaves the cluster changed.
async def test_clients_outlive_their_tickets_and_the_active_servers(cluster, kdc):
    keytab = kdc.keytab("brief", max_life=TICKET_LIFE)
    login = KerberosLogin("brief", keytab)
    node_id = NodeId("localhost", 1)
    async with (
        YarnClient.from_configuration(cluster.conf, login=login) as yarn,
        HdfsClient.from_configuration(cluster.conf, login=login) as hdfs,
        RMProxy.from_configuration(cluster.conf, login=login) as proxy,
        running_node(proxy, node_id, resource=Resource(2048, 2)) as node,
    ):
        await until(lambda: node.registered)
        assert names(yarn.applications()) == ["first"]
        assert names(hdfs.listing("/data")) == ["report"]
        by_hand = KerberosLogin(ccache=kdc.kinit("brief", keytab))
        expired_at = time.monotonic() + TICKET_LIFE + 1

        # Open connections go on past the expiry. Heartbeats and these calls keep them open.
        while time.monotonic() < expired_at:
            assert names(yarn.applications()) == ["first"]
            assert names(hdfs.listing("/data")) == ["report"]
            await asyncio.sleep(0.2)
        with (
            HdfsClient.from_configuration(cluster.conf, login=by_hand) as stale,
            pytest.raises(rpc.AuthenticationError, match="expired"),
        ):
            stale.status("/")

        # New connections need new tickets. These calls begin while no server is active.
        cluster.daemons["rm2"].kill()
        cluster.daemons["nn2"].kill()
        during = asyncio.gather(
            asyncio.to_thread(yarn.nodes), asyncio.to_thread(hdfs.listing, "/data")
        )
        await asyncio.to_thread(cluster.admins["rm1"].make_active)
        await asyncio.to_thread(cluster.admins["nn1"].make_active)
        assert names((await during)[1]) == ["report"]

        submit(cluster, "rm1", "second")
        assert names(yarn.applications()) == ["second"]
        await until(lambda: kinds(node.events) == ["registered", "resync", "registered"])
        [report] = wait_until(lambda: yarn.nodes(states=[NodeState.RUNNING]))
        assert report.node_id == node_id
