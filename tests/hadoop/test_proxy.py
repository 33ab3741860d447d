"""Configured proxies and the clients' two forms, against servers of our own."""

import inspect
import time

import pytest

from ripstop import hadoop, rpc
from ripstop.rpc.security import ServerSecurity, TokenIssuer, write_token_file
from tests.support.rpc_demo import Demo, builder, text

ISSUER = TokenIssuer(bytes(16))
SERVICE = hadoop.ConfiguredService(address_key="demo.address", token_kind="RIPSTOP_TOKEN")


class WhoAmI:
    def __init__(self, busy=0):
        self.busy = busy

    def echo(self, request):
        if self.busy:
            self.busy -= 1
            raise rpc.RetriableError("busy")
        return text(rpc.current_caller().user)


@pytest.fixture
def token_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "plain")
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "tokens"))
    return tmp_path / "tokens"


def connect(server):
    conf = hadoop.Configuration(overrides={"demo.address": str(server.address)})
    return hadoop.get_proxy(Demo, SERVICE, conf=conf)


def test_each_new_connection_uses_the_latest_token_even_without_kerberos(token_file):
    security = ServerSecurity(tokens=ISSUER, simple=True)
    with builder(WhoAmI()).security(security).build() as server:
        proxy, address = connect(server), server.address

    def user():
        with builder(WhoAmI(), address).security(security).build():
            return proxy.echo(text()).value

    with proxy:
        assert user() == "plain"
        for name in "ann", "bob":
            write_token_file(token_file, [ISSUER.issue(name, service=str(address))])
            assert user() == name
        token_file.write_bytes(token_file.read_bytes()[:20])
        assert user() == "bob"
        token_file.unlink()
        assert user() == "bob"


def test_a_server_that_takes_no_tokens_gets_the_plain_name(token_file):
    with builder(WhoAmI()).build() as server:
        write_token_file(token_file, [ISSUER.issue("ann", service=str(server.address))])
        with connect(server) as proxy:
            assert proxy.echo(text()).value == "plain"


def test_a_lone_busy_server_is_waited_for(token_file, monkeypatch):
    monkeypatch.setattr(rpc.RetryPolicy, "pause", lambda *_: 0)
    with builder(WhoAmI(busy=50)).build() as server, connect(server) as proxy:
        assert proxy.echo(text()).value == "plain"


def test_a_slow_call_runs_on_only_one_of_several_active_servers(monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.proxy.HEDGE_AFTER", 0.2)
    runs = []

    class Till:
        def charge(self, request):
            runs.append(request.value)
            time.sleep(0.6)
            return request

    with builder(Till()).build() as first, builder(Till()).build() as second:
        settings = {"demo.address": f"{first.address},{second.address}"}
        with hadoop.get_proxy(Demo, SERVICE, conf=hadoop.Configuration(overrides=settings)) as till:
            till.charge(text("blocking"))
            till.charge.future(text("future")).result()
    assert runs == ["blocking", "future"]


@pytest.mark.parametrize("name", ["YarnClient", "HdfsClient", "HAServiceClient"])
def test_both_forms_have_the_same_methods(name):
    def methods(kind):
        members = inspect.getmembers(kind, inspect.isfunction)
        return {key: inspect.signature(each) for key, each in members if key[0] != "_"}

    assert methods(getattr(hadoop, name)) == methods(getattr(hadoop, f"Async{name}"))
