"""Addresses and credentials, as the configuration and the environment give them."""

import socket

import pytest

from ripstop import rpc
from ripstop.hadoop import Configuration, ConfigurationError
from ripstop.hadoop.conf.credentials import JobCredentials, credentials_for
from ripstop.hadoop.conf.services import HA_SERVICE, NAME_NODE, RESOURCE_MANAGER, RESOURCE_TRACKER
from ripstop.rpc.security import (
    KerberosAuth,
    KerberosLogin,
    Protection,
    Token,
    TokenAuth,
    write_token_file,
)

RM = "yarn.resourcemanager"
YARN_HA = {
    f"{RM}.ha.enabled": "true",
    f"{RM}.ha.rm-ids": "a, b",
    f"{RM}.hostname.a": "rm-a",
    f"{RM}.hostname.b": "rm-b",
    f"{RM}.address.b": "rm-b:9032",
}
HDFS_HA = {
    "fs.defaultFS": "hdfs://main/",
    "dfs.nameservices": "main",
    "dfs.ha.namenodes.main": "a,b",
    "dfs.namenode.rpc-address.main.a": "127.0.0.1:9000",
    "dfs.namenode.rpc-address.main.b": "127.0.0.2",
    "dfs.namenode.rpc-address.archive": "old:8021",
}
KERBEROS = {
    "hadoop.security.authentication": "Kerberos",
    "hadoop.rpc.protection": "privacy",
    f"{RM}.principal": "rm/_HOST@EXAMPLE.ORG",
    "dfs.namenode.kerberos.principal": "nn/_HOST@EXAMPLE.ORG",
}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in "HADOOP_PROXY_USER", "HADOOP_TOKEN", "HADOOP_TOKEN_FILE_LOCATION":
        monkeypatch.delenv(name, raising=False)


def choose(service, settings, login=None):
    conf = Configuration(overrides=settings)
    chosen = credentials_for(conf, service, service.locate(conf), login)
    return chosen.current() if isinstance(chosen, JobCredentials) else chosen


@pytest.mark.parametrize(
    ("service", "settings", "target", "addresses"),
    [
        (RESOURCE_MANAGER, {f"{RM}.hostname": "rm"}, None, "rm:8032"),
        (RESOURCE_TRACKER, {f"{RM}.hostname": "rm"}, None, "rm:8031"),
        (RESOURCE_MANAGER, {f"{RM}.address": "rm"}, None, "rm:8032"),
        (RESOURCE_MANAGER, {}, None, f"{socket.gethostname()}:8032"),
        (RESOURCE_MANAGER, YARN_HA, None, "rm-a:8032 rm-b:9032"),
        (RESOURCE_TRACKER, YARN_HA, None, "rm-a:8031 rm-b:8031"),
        (RESOURCE_MANAGER, YARN_HA, "x,y:1", "x:8032 y:1"),
        (NAME_NODE, {"fs.defaultFS": "hdfs://nn"}, None, "nn:8020"),
        (NAME_NODE, {"fs.defaultFS": "HDFS://[::1]:9000/user"}, None, "[::1]:9000"),
        (NAME_NODE, {"fs.default.name": "nn:9000"}, None, "nn:9000"),
        (NAME_NODE, HDFS_HA, None, "127.0.0.1:9000 127.0.0.2:8020"),
        (NAME_NODE, HDFS_HA, "hdfs://archive", "old:8021"),
        (NAME_NODE, HDFS_HA, "hdfs://main:8020/data", "127.0.0.1:9000 127.0.0.2:8020"),
        (HA_SERVICE, HDFS_HA | YARN_HA, "main/b", "127.0.0.2:8020"),
        (HA_SERVICE, HDFS_HA, "a", "127.0.0.1:9000"),
        (HA_SERVICE, HDFS_HA | {"dfs.namenode.servicerpc-address.main.a": "nn:1"}, "a", "nn:1"),
        (HA_SERVICE, YARN_HA, "b", "rm-b:8033"),
        (HA_SERVICE, {}, "x:1", "x:1"),
        (NAME_NODE, HDFS_HA, "x,y:1", "x:8020 y:1"),
    ],
)
def test_addresses(tmp_path, service, settings, target, addresses):
    (tmp_path / "core-site.xml").touch()
    location = service.locate(Configuration(tmp_path, settings), target)
    assert " ".join(map(str, location.addresses)) == addresses


@pytest.mark.parametrize(
    ("service", "settings", "message"),
    [
        (RESOURCE_MANAGER, {f"{RM}.ha.enabled": "true"}, "rm-ids is not set, though HA is on"),
        (RESOURCE_MANAGER, YARN_HA | {f"{RM}.ha.rm-ids": "c"}, "hostname.c is not set"),
        (RESOURCE_MANAGER, {f"{RM}.hostname": "${master}"}, r"uses \${master}, which has no"),
        (RESOURCE_MANAGER, {f"{RM}.address": "rm:http"}, "is 'rm:http'; write HOST:PORT"),
        (NAME_NODE, HDFS_HA | {"fs.defaultFS": "hdfs://main:9000"}, "a port to a name service"),
        (NAME_NODE, {}, "is 'file:///', which does not name an HDFS"),
        (NAME_NODE, {"fs.defaultFS": "viewfs://all"}, "does not name an HDFS"),
        (NAME_NODE, HDFS_HA | {"dfs.ha.namenodes.main": "c"}, "rpc-address.main.c is not set"),
    ],
)
def test_a_bad_address_names_its_key(tmp_path, service, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        service.locate(Configuration(tmp_path, settings))


@pytest.mark.parametrize("service", [RESOURCE_MANAGER, NAME_NODE])
def test_without_any_configuration_the_error_says_so(tmp_path, service):
    with pytest.raises(ConfigurationError, match="holds no site file"):
        service.locate(Configuration(tmp_path))
    with pytest.raises(ConfigurationError, match="HADOOP_CONF_DIR is not set"):
        service.locate(Configuration())


def test_simple_users(monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "oozie")
    assert choose(NAME_NODE, HDFS_HA) == rpc.SimpleUser("oozie")
    monkeypatch.setenv("HADOOP_PROXY_USER", "alice")
    assert choose(NAME_NODE, HDFS_HA) == rpc.SimpleUser("alice", real_user="oozie")


def test_kerberos_never_falls_back_unless_told_to():
    expected = {"server_principal": "rm/_HOST@EXAMPLE.ORG", "protection": (Protection.PRIVACY,)}
    assert choose(RESOURCE_MANAGER, YARN_HA | KERBEROS) == KerberosAuth(**expected)
    lenient = YARN_HA | KERBEROS | {"ipc.client.fallback-to-simple-auth-allowed": "true"}
    assert choose(RESOURCE_MANAGER, lenient) == KerberosAuth(**expected, allow_simple=True)


def test_a_pattern_for_the_name_node_wins():
    settings = HDFS_HA | KERBEROS | {"dfs.namenode.kerberos.principal.pattern": "hdfs/*"}
    assert choose(NAME_NODE, settings).server_principal == "hdfs/*"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("hadoop.security.authentication", "kerbros", "write simple or kerberos"),
        ("hadoop.security.authentication", "simple", "login would go unused"),
        ("hadoop.rpc.protection", "secret", "write authentication, integrity or privacy"),
        ("dfs.namenode.kerberos.principal", "", "is not set"),
    ],
)
def test_bad_security_settings(key, value, message):
    with pytest.raises(ConfigurationError, match=f"{key} .*{message}"):
        choose(NAME_NODE, HDFS_HA | KERBEROS | {key: value}, KerberosLogin("alice"))


@pytest.mark.parametrize(
    ("kind", "service", "used"),
    [
        ("HDFS_DELEGATION_TOKEN", "ha-hdfs:main", True),
        ("HDFS_DELEGATION_TOKEN", "127.0.0.9:8020,127.0.0.2:8020", True),
        ("HDFS_DELEGATION_TOKEN", "ha-hdfs:other", False),
        ("HDFS_DELEGATION_TOKEN", "", False),
        ("RM_DELEGATION_TOKEN", "ha-hdfs:main", False),
    ],
)
def test_a_job_token_goes_only_to_its_own_service(tmp_path, monkeypatch, kind, service, used):
    write_token_file(tmp_path / "tokens", [Token(b"id", b"secret", kind, service)])
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "tokens"))
    assert type(choose(NAME_NODE, HDFS_HA | KERBEROS)) is (TokenAuth if used else KerberosAuth)


def test_hadoops_sources_of_tokens_in_its_order(tmp_path, monkeypatch, caplog):
    tokens = [Token(bytes([n]), b"secret", NAME_NODE.token_kind, "ha-hdfs:main") for n in range(4)]
    settings = HDFS_HA | KERBEROS
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", f"{tmp_path}/gone, {tmp_path}/1,")
    assert type(choose(NAME_NODE, settings)) is KerberosAuth
    assert f"there is no file {tmp_path}/gone" in caplog.text

    write_token_file(tmp_path / "0", tokens[:1])
    settings["hadoop.token.files"] = f"{tmp_path}/0"
    assert choose(NAME_NODE, settings).token == tokens[0]
    write_token_file(tmp_path / "1", tokens[1:2])
    assert choose(NAME_NODE, settings).token == tokens[1]
    settings["hadoop.tokens"] = tokens[2].to_url_string()
    assert choose(NAME_NODE, settings).token == tokens[2]
    monkeypatch.setenv("HADOOP_TOKEN", tokens[3].to_url_string())
    assert choose(NAME_NODE, settings).token == tokens[3]

    monkeypatch.setenv("HADOOP_TOKEN", "garbled!")
    with pytest.raises(ConfigurationError, match="HADOOP_TOKEN: not a Hadoop token"):
        choose(NAME_NODE, settings)


def test_an_unclear_ha_member_lists_the_choices():
    for target in None, "a", "c":
        with pytest.raises(ValueError, match="one of a, b, main/a, main/b"):
            HA_SERVICE.locate(Configuration(overrides=HDFS_HA | YARN_HA), target)


@pytest.mark.parametrize(
    ("by_name", "hosts"), [("true", ["nn-1", "nn-2"]), ("false", ["127.0.0.1", "127.0.0.2"])]
)
def test_one_dns_name_for_all_name_nodes(monkeypatch, by_name, hosts):
    def records(host, port, **_):
        assert host == "all"
        return [(0, 0, 0, "", (f"127.0.0.{n}", port)) for n in (1, 2)]

    monkeypatch.setattr(socket, "getaddrinfo", records)
    monkeypatch.setattr(socket, "getnameinfo", lambda address, _: (f"nn-{address[0][-1]}", ""))
    settings = HDFS_HA | {
        "dfs.ha.namenodes.main": "a",
        "dfs.namenode.rpc-address.main.a": "all:9000",
        "dfs.client.failover.resolve-needed.main": "true",
        "dfs.client.failover.resolver.useFQDN.main": by_name,
    }
    location = NAME_NODE.locate(Configuration(overrides=settings))
    assert location.addresses == tuple(rpc.Address(host, 9000) for host in hosts)
