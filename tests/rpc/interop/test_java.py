"""Hadoop's own client against our server, and our client against Hadoop's own server."""

import functools
import itertools
import secrets
from dataclasses import replace

import pytest

from ripstop import rpc
from ripstop.rpc.security import (
    AccessList,
    KerberosAuth,
    KerberosLogin,
    KerberosService,
    ServerSecurity,
    Token,
    TokenAuth,
    TokenIssuer,
    read_token_file,
    write_token_file,
)
from ripstop.rpc.security.principals import AuthToLocal
from ripstop.rpc.serialization.fingerprints import protocol_fingerprint
from ripstop.rpc.writable import VersionedProtocol
from ripstop.rpc.writable.versioned import method_fingerprints
from tests.support.java_peer import SERVER_PRINCIPAL, JavaError, java_peer
from tests.support.kdc import REALM, Kdc
from tests.support.peer_protocols import ECHOES, Calc, serve, visit

pytestmark = pytest.mark.heavy

each_engine = pytest.mark.parametrize("engine", ["protobuf", "writable"])
each_protection = pytest.mark.parametrize("protection", ["authentication", "integrity", "privacy"])
each_proof = pytest.mark.parametrize("method", ["TOKEN", "KERBEROS"])

ISSUER = TokenIssuer(secrets.token_bytes(32))


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def keytab(kdc):
    return kdc.keytab("alice", SERVER_PRINCIPAL)


@pytest.fixture(scope="module")
def java(kdc, tmp_path_factory):
    with java_peer(tmp_path_factory.mktemp("java"), kdc) as peer:
        yield peer


class TestJavaClient:
    @pytest.fixture
    def secured(self, keytab):
        def secured(**options):
            kerberos = KerberosService(SERVER_PRINCIPAL, keytab)
            return serve(ServerSecurity(tokens=ISSUER, kerberos=kerberos, **options))

        return secured

    @pytest.fixture
    def call(self, java, keytab, tmp_path):
        def call(server, method, engine="protobuf", token=None, **details):
            if method == "TOKEN":
                write_token_file(tmp_path / "tokens", [token or ISSUER.issue("alice")])
                details |= {"token_file": tmp_path / "tokens"}
            elif method == "KERBEROS":
                details |= {"kerberos": True, "keytab": keytab}
            port = server.address.port
            return java.order("visit", port=port, engine=engine, user="alice", **details)

        return call

    @each_engine
    def test_simple(self, call, engine):
        with serve() as server:
            assert call(server, "SIMPLE", engine) == "alice by SIMPLE"

    @each_engine
    @each_protection
    @each_proof
    def test_authenticates(self, secured, call, method, protection, engine):
        with secured(protection=protection) as server:
            assert call(server, method, engine, protection=protection) == f"alice by {method}"

    def test_writable_calls_get_what_java_s_server_answers(self, java):
        from_java = java.order("tour", port=java.order("serve"))
        echoes = from_java[:-5]
        assert "long[][] ok" in echoes
        assert all(echo.endswith(" ok") for echo in echoes)
        assert from_java[-1] == "java.io.FileNotFoundException no such luck"
        with serve() as server:
            assert java.order("tour", port=server.address.port) == from_java

    def test_a_token_holder_reaches_a_simple_server(self, call):
        with serve(ServerSecurity(simple=True)) as server:
            assert call(server, "TOKEN") == "alice by SIMPLE"

    def test_picks_simple_from_the_offers(self, call):
        security = ServerSecurity(simple=True, tokens=ISSUER)
        allowed = {"ipc.client.fallback-to-simple-auth-allowed": "true"}
        with serve(security) as server:
            assert call(server, "KERBEROS", conf=allowed).endswith(" by SIMPLE")

    def test_simple_is_refused(self, secured, call):
        expected = r"AccessControlException: SIMPLE .* not enabled.  Available:\[TOKEN, KERBEROS\]"
        with secured() as server, pytest.raises(JavaError, match=expected):
            call(server, "SIMPLE")

    def test_bad_tokens_are_refused(self, secured, call):
        with secured() as server:
            with pytest.raises(JavaError, match=r"InvalidToken: .* expired"):
                call(server, "TOKEN", token=ISSUER.issue("alice", lifetime=-1))
            with pytest.raises(JavaError, match=r"SaslException: .* password is wrong"):
                call(server, "TOKEN", token=replace(ISSUER.issue("alice"), password=b"guess"))

    @each_proof
    def test_too_little_protection_is_refused(self, secured, call, method):
        with (
            secured(protection="privacy") as server,
            pytest.raises(JavaError, match="No common protection layer"),
        ):
            call(server, method, protection="integrity")

    @pytest.mark.parametrize("method", ["SIMPLE", "KERBEROS"])
    def test_proxy_users(self, secured, call, method):
        with secured(simple=True, proxy_users={"alice": AccessList("bob")}) as server:
            assert call(server, method, proxy_user="bob") == f"bob via alice by {method}"
            with pytest.raises(JavaError, match=r"AuthorizationException: .* impersonate carol"):
                call(server, method, proxy_user="carol")

    def test_access_lists(self, secured, call):
        acls = {"peer.Echo": AccessList("alice"), "peer.Calc": AccessList("bob")}
        with secured(acls=acls, protection="privacy") as server:
            assert call(server, "KERBEROS", protection="privacy") == "alice by KERBEROS"
            with pytest.raises(JavaError, match=r"AuthorizationException: .* protocol peer.Calc"):
                call(server, "KERBEROS", "writable", protection="privacy")


@pytest.fixture(scope="module")
def simple_port(java):
    return java.order("serve")


@pytest.fixture(scope="module")
def secured_port(java, keytab):
    @functools.cache
    def start(protection):
        login = {"user": SERVER_PRINCIPAL, "keytab": keytab}
        return java.order("serve", kerberos=True, tokens=True, protection=protection, **login)

    def secured_port(protection="authentication"):
        port = start(protection)
        proxying = {"hadoop.proxyuser.alice.users": "bob", "hadoop.proxyuser.alice.hosts": "*"}
        java.order("configure", kerberos=True, conf=proxying)
        return port

    return secured_port


class TestJavaServer:
    @pytest.fixture
    def token(self, java, tmp_path):
        def token(owner="alice"):
            text = java.order("issue", owner=owner, file=tmp_path / "tokens", format="WRITABLE")
            return Token.from_url_string(text)

        return token

    @pytest.fixture
    def credentials(self, keytab, token):
        def credentials(method, **options):
            if method == "TOKEN":
                return TokenAuth(token(), **options)
            return KerberosAuth(f"peer/_HOST@{REALM}", KerberosLogin("alice", keytab), **options)

        return credentials

    @pytest.fixture
    def calc(self, simple_port):
        with rpc.get_proxy(Calc, ("localhost", simple_port)) as calc:
            yield calc

    @each_engine
    def test_simple(self, simple_port, engine):
        assert visit(engine, simple_port, rpc.SimpleUser("alice")) == "alice by SIMPLE"

    @each_engine
    @each_protection
    @each_proof
    def test_authenticates(self, secured_port, credentials, method, protection, engine):
        proof = credentials(method, protection=protection)
        assert visit(engine, secured_port(protection), proof) == f"alice by {method}"

    def test_tokens_with_the_second_cipher(self, secured_port, credentials, monkeypatch):
        monkeypatch.setattr("ripstop.rpc.security.digest.CIPHERS", ("rc4",))
        proof = credentials("TOKEN")
        assert visit("protobuf", secured_port("privacy"), proof) == "alice by TOKEN"

    @each_proof
    def test_protection_mismatch_is_named(self, secured_port, credentials, method):
        proof = credentials(method, protection="privacy")
        with pytest.raises(rpc.AuthenticationError, match=r"asks for privacy.*offers integrity"):
            visit("protobuf", secured_port("integrity"), proof)

    @each_proof
    def test_falls_back_to_simple_only_if_told_to(self, simple_port, credentials, method):
        with pytest.raises(rpc.AuthenticationError, match="allow_simple"):
            visit("protobuf", simple_port, credentials(method))
        proof = credentials(method, allow_simple=True)
        assert visit("protobuf", simple_port, proof).endswith(" by SIMPLE")

    def test_refusals_arrive_as_their_classes(self, secured_port, token):
        cancelled, forged = token("cancelled"), replace(token(), password=b"guess")
        port = secured_port()
        with pytest.raises(rpc.AccessControlError, match="SIMPLE authentication is not enabled"):
            visit("protobuf", port, rpc.SimpleUser("alice"))
        with pytest.raises(rpc.InvalidTokenError, match="cancelled"):
            visit("protobuf", port, TokenAuth(cancelled))
        with pytest.raises(rpc.SaslError, match="Mismatched response"):
            visit("protobuf", port, TokenAuth(forged))

    @each_protection
    def test_proxy_users(self, secured_port, credentials, protection):
        port = secured_port(protection)
        acting = credentials("KERBEROS", proxy_user="bob")
        assert visit("protobuf", port, acting) == "bob via alice by KERBEROS"
        with pytest.raises(rpc.AuthorizationError, match="not allowed to impersonate carol"):
            visit("protobuf", port, replace(acting, proxy_user="carol"))

    @pytest.mark.parametrize("file_format", ["WRITABLE", "PROTOBUF"])
    def test_token_files(self, java, tmp_path, file_format):
        text = java.order("issue", owner="alice", file=tmp_path / "tokens", format=file_format)
        [token] = read_token_file(tmp_path / "tokens")
        assert (token.kind, token.service, token.to_url_string()) == ("PEER_TOKEN", "peer", text)

    @pytest.mark.parametrize("name", ECHOES)
    def test_writable_types(self, calc, name):
        for value in ECHOES[name][1]:
            assert getattr(calc, f"echo_{name}")(value) == value

    def test_writable_methods(self, calc):
        assert calc.add(2, 3) == 5
        assert calc.nothing() is None
        with pytest.raises(rpc.RemoteError, match="FileNotFoundException: no such luck"):
            calc.fail("no such luck")

    def test_fingerprints_agree(self, calc):
        ours = method_fingerprints(Calc.spec)
        assert calc.get_protocol_version("peer.Calc", 99) == 2
        assert tuple(sorted(calc.get_protocol_signature("peer.Calc", 2, 0).methods)) == ours
        assert not calc.get_protocol_signature("peer.Calc", 2, protocol_fingerprint(ours)).methods

    @pytest.mark.parametrize(("name", "version"), [("peer.Calc", 2), ("peer.Calc", 3), ("x.Y", 1)])
    def test_both_servers_refuse_alike(self, simple_port, name, version):
        class Other(VersionedProtocol, name=name, version=version):
            @rpc.method
            def absent(self) -> None: ...

        def refusal(port):
            with (
                rpc.get_proxy(Other, ("localhost", port)) as other,
                pytest.raises(rpc.RemoteError) as caught,
            ):
                other.absent()
            error = caught.value
            return error.java_class, error.code, error.fatal, error.message.removesuffix("()")

        with serve() as server:
            assert refusal(server.address.port) == refusal(simple_port)


@pytest.mark.parametrize(
    "rules",
    [
        "DEFAULT",
        "RULE:[1:$1@$0](.*@CORP)s/@.*///L DEFAULT",
        "RULE:[1:$1]/L\nRULE:[2:$2]",
        r"RULE:[2:$1/$2@$0](.n/.*)s/^(.)n.*/$1\$/ RULE:[1:$1@$0]s/\.|@CORP//g",
        r"RULE:[1:$1@$0]s/\.|@CORP// RULE:[2:$1;$0](nn)s/n/m/ DEFAULT/L",
    ],
)
def test_auth_to_local_agrees_with_hadoop_s(java, rules):
    ours, conf = AuthToLocal(rules, REALM), {"hadoop.security.auth_to_local": rules}
    for user, realm in itertools.product(["Al", "a.b.c", "nn/Host", "a/b/c"], [REALM, "CORP"]):
        name = f"{user}@{realm}"
        try:
            expected = java.order("shorten", name=name, kerberos=True, conf=conf)
        except JavaError:
            with pytest.raises(rpc.AuthenticationError):
                ours.user(name)
        else:
            assert ours.user(name) == expected
