"""Kerberos between our own client and server, with a real KDC."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ripstop import rpc
from ripstop.rpc.security import (
    AccessList,
    KerberosAuth,
    KerberosLogin,
    KerberosService,
    Protection,
    ServerSecurity,
    TokenAuth,
    TokenIssuer,
)
from ripstop.rpc.transport.headers_pb2 import SaslMessage
from tests.support.kdc import REALM, Kdc
from tests.support.peer_protocols import serve, visit
from tests.support.sasl import check_wrappers, connect

SERVER = f"nn/_HOST@{REALM}"
each_wrapping = pytest.mark.parametrize("protection", ["integrity", "privacy"])


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    with Kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def keytab(kdc):
    return kdc.keytab("alice", "worker/node1", "nn/localhost", "other/localhost")


@pytest.fixture
def secured(keytab):
    def secured(principal=SERVER, keytab=keytab, auth_to_local="DEFAULT", **options):
        service = KerberosService(principal, keytab, auth_to_local, hostname="LocalHost")
        return ServerSecurity(kerberos=service, **options)

    return secured


@pytest.fixture
def alice(keytab):
    return lambda server=SERVER, **options: KerberosAuth(
        server, KerberosLogin("alice", keytab), **options
    )


@pytest.mark.parametrize("protection", Protection)
def test_calls_through_a_real_server(secured, alice, protection):
    with serve(secured(protection=protection)) as server:
        assert visit("protobuf", server.address.port, alice()) == "alice by KERBEROS"


def test_the_caller_has_a_short_name_and_a_principal(secured, alice):
    caller = connect(alice(), secured()).caller
    assert (caller.user, caller.real_user, caller.principal) == ("alice", None, f"alice@{REALM}")


@each_wrapping
def test_wrapping(secured, alice, protection):
    _, client, server = connect(alice(), secured(protection=protection))
    check_wrappers(client, server, private=protection == "privacy")


@each_wrapping
@pytest.mark.parametrize("fault", ["changed", "repeated", "lost", "reflected"])
def test_a_disturbed_token_is_refused(secured, alice, protection, fault):
    _, client, server = connect(alice(), secured(protection=protection))
    first, second = client.wrap(b"one"), client.wrap(b"two")
    if fault == "repeated":
        server.unwrap(first)
    token = {"changed": first[:-1] + bytes([first[-1] ^ 1]), "lost": second}.get(fault, first)
    with pytest.raises(rpc.AuthenticationError, match="changed, repeated or lost"):
        (client if fault == "reflected" else server).unwrap(token)


def test_privacy_refuses_a_token_that_is_only_signed(secured, alice):
    _, client, server = connect(alice(), secured(protection="privacy"))
    client._private = False
    with pytest.raises(rpc.AuthenticationError, match="not encrypted"):
        server.unwrap(client.wrap(b"plain"))


def test_a_protection_mismatch_names_both_sides(secured, alice):
    with pytest.raises(rpc.AuthenticationError, match=r"asks for integrity.*offers privacy"):
        connect(alice(protection="integrity"), secured(protection="privacy"))


@pytest.mark.parametrize("expected", ["nn/localhost", "nn/_HOST", f"nn/*@{REALM}", "nn/*@*", "*"])
def test_ways_to_name_the_server(secured, alice, expected):
    assert connect(alice(expected), secured()).caller.user == "alice"


@pytest.mark.parametrize(
    "pattern", ["*@REALM", "{hdfs,nn}/*@REALM", "{a/b,n{m,n}/_HOST}", "n?/local*@{OTHER,REALM}"]
)
def test_hadoops_patterns(secured, alice, pattern):
    assert connect(alice(pattern.replace("REALM", REALM)), secured()).caller.user == "alice"


@pytest.mark.parametrize("pattern", ["{nn/*", "nn/" + "{a,b}" * 40, "{nn,hdfs/*}"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match=r"braces|choices|no host part"):
        KerberosAuth(pattern)


@pytest.mark.parametrize("expected", [SERVER, "nn/*", "other/elsewhere", "{nn,hdfs}/*", "n*"])
def test_a_server_with_another_principal_is_refused(secured, alice, expected):
    with pytest.raises(rpc.AuthenticationError, match=f"says that it is other/localhost@{REALM}"):
        connect(alice(expected), secured("other/localhost"))


def test_a_server_cannot_just_claim_the_expected_principal(secured, alice):
    def pose(message):
        for offer in message.auths:
            offer.protocol = "nn" if message.state == SaslMessage.NEGOTIATE else "other"

    with pytest.raises(rpc.SaslError, match="Kerberos authentication failed"):
        connect(alice(), secured("other/localhost"), tamper=pose)


def test_the_server_cannot_skip_its_proof(secured, alice):
    def cut_short(message):
        if message.state == SaslMessage.CHALLENGE:
            message.state = SaslMessage.SUCCESS

    with pytest.raises(rpc.AuthenticationError, match="without having proved"):
        connect(alice(), secured(), tamper=cut_short)


def test_no_silent_fallback(secured, alice):
    tokens_or_simple = ServerSecurity(simple=True, tokens=TokenIssuer(bytes(16)))
    with pytest.raises(rpc.AuthenticationError, match=r"offers TOKEN, SIMPLE.*allow_simple"):
        connect(alice(), tokens_or_simple)
    caller = connect(alice(allow_simple=True), tokens_or_simple).caller
    assert (caller.user, caller.method) == ("alice", "SIMPLE")
    with pytest.raises(rpc.AuthenticationError, match="does not take TOKEN; it offers KERBEROS"):
        connect(TokenAuth(TokenIssuer(bytes(16)).issue("alice"), allow_simple=True), secured())


def test_a_missing_ticket_is_no_reason_to_fall_back(secured):
    with pytest.raises(rpc.AuthenticationError, match="Run kinit"):
        connect(KerberosAuth(SERVER, allow_simple=True), secured(simple=True))


def test_proxy_users(secured, alice):
    security = secured(proxy_users={"alice": AccessList("bob")})
    caller = connect(alice(proxy_user="bob"), security).caller
    assert (caller.user, caller.real_user) == ("bob", "alice")
    with pytest.raises(rpc.AuthorizationError, match="alice is not allowed to impersonate root"):
        connect(alice(proxy_user="root"), security)


def test_auth_to_local(secured, alice, keytab):
    security = secured(auth_to_local=f"RULE:[2:$1@$0](worker@{REALM})s/.*/yarn/")
    worker = KerberosAuth(SERVER, KerberosLogin("worker/node1", keytab))
    assert connect(worker, security).caller.user == "yarn"
    with pytest.raises(rpc.AccessControlError, match="no auth_to_local rule applies to alice@"):
        connect(alice(), security)


def test_ticket_caches_are_read_for_each_connection(kdc, keytab, secured, monkeypatch):
    ccache = kdc.kinit("alice", keytab)
    named = KerberosAuth(SERVER, KerberosLogin(ccache=ccache))
    assert connect(named, secured()).caller.user == "alice"
    kdc.kinit("worker/node1", keytab, ccache=ccache)
    assert connect(named, secured()).caller.user == "worker"
    monkeypatch.setenv("KRB5CCNAME", ccache)
    assert connect(KerberosAuth(SERVER), secured()).caller.user == "worker"


def test_expiry_during_an_outage_of_the_kdc(kdc, secured):
    life = 3
    keytab = kdc.keytab("brief", max_life=life)
    renewing = KerberosAuth(SERVER, KerberosLogin("brief", keytab))
    _, client, server = connect(renewing, secured(protection="privacy"))
    cached = KerberosAuth(SERVER, KerberosLogin(ccache=kdc.kinit("brief", keytab)))
    with kdc.outage():
        time.sleep(life + 1)
        with pytest.raises(rpc.AuthenticationError, match="Cannot contact any KDC"):
            connect(renewing, secured())
    assert connect(renewing, secured()).caller.user == "brief"
    assert server.unwrap(client.wrap(b"still open")) == b"still open"
    with pytest.raises(rpc.AuthenticationError, match=r"expired.*Run kinit"):
        connect(cached, secured())


def test_a_keytab_login_is_renewed_halfway_and_kept_if_that_fails(kdc, monkeypatch):
    login = KerberosLogin("halfway", kdc.keytab("halfway", max_life=1000))

    def identity_after(seconds):
        clock = SimpleNamespace(time=lambda: time.time() + seconds)
        monkeypatch.setattr("ripstop.rpc.security.tickets.time", clock)
        return login.identity()

    first = identity_after(0)
    assert identity_after(300) is first
    with kdc.outage():
        assert identity_after(600) is first
    assert identity_after(900) is not first


def test_many_threads_share_one_login(kdc, secured):
    security = secured()
    credentials = KerberosAuth(SERVER, KerberosLogin(keytab=kdc.keytab("crowd")))
    with ThreadPoolExecutor(8) as pool:
        users = pool.map(lambda _: connect(credentials, security).caller.user, range(40))
        assert set(users) == {"crowd"}


def test_a_server_picks_up_a_rolled_key(kdc, keytab, secured):
    own = kdc.keytab("rolling/localhost")
    security = secured("rolling/localhost", own)
    kdc.admin("ktadd", "-k", own, "rolling/localhost")
    login = KerberosLogin(ccache=kdc.kinit("alice", keytab))
    assert connect(KerberosAuth("rolling/_HOST", login), security).caller.user == "alice"


def test_mistakes_are_named(kdc, keytab, secured, alice, tmp_path):
    with pytest.raises(rpc.AuthenticationError, match=r"cannot read the keytab .*absent"):
        connect(KerberosAuth(SERVER, KerberosLogin("alice", tmp_path / "absent")), secured())
    with pytest.raises(rpc.AuthenticationError, match=r"No key table entry found for bob.*keytab"):
        connect(KerberosAuth(SERVER, KerberosLogin("bob", keytab)), secured())
    with pytest.raises(rpc.AuthenticationError, match="No key table entry found for rm/localhost"):
        secured("rm/_HOST")
    security = secured("gone/localhost", kdc.keytab("gone/localhost"))
    kdc.admin("delprinc", "gone/localhost")
    with pytest.raises(rpc.AuthenticationError, match=r"to gone/localhost@.*not found in Kerberos"):
        connect(alice("gone/_HOST"), security)


def test_a_missing_package_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gssapi", None)
    with pytest.raises(rpc.AuthenticationError, match=r'pip install "\.\[kerberos\]"'):
        KerberosService("nn/localhost", "nn.keytab")


def test_the_extras_load_only_when_needed():
    code = (
        "import sys; from ripstop.rpc.security import *; KerberosAuth('nn/_HOST');"
        "ServerSecurity(tokens=TokenIssuer(bytes(16)), protection='integrity');"
        "print({'gssapi', 'cryptography'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
