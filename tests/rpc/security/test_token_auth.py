"""Tokens and DIGEST-MD5, and the negotiation around them."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop import rpc
from ripstop.rpc.security import (
    Protection,
    ServerSecurity,
    Token,
    TokenAuth,
    TokenGrant,
    TokenIssuer,
    digest,
)
from ripstop.rpc.transport.headers_pb2 import (
    ConnectionContext,
    SaslAuth,
    SaslMessage,
    UserInformation,
)
from tests.support.peer_protocols import serve, visit
from tests.support.peers import outside_data
from tests.support.sasl import ADDRESS, check_wrappers, connect

ISSUER = TokenIssuer(b"0123456789abcdef")
TOKEN = ISSUER.issue("alice")
each_wrapping = pytest.mark.parametrize("protection", ["integrity", "privacy"])


def secured(protection="authentication", **options):
    return ServerSecurity(tokens=ISSUER, protection=protection, **options)


@pytest.mark.parametrize("engine", ["protobuf", "writable"])
@pytest.mark.parametrize("protection", Protection)
def test_calls_through_a_real_server(protection, engine):
    with serve(secured(protection)) as server:
        assert visit(engine, server.address.port, TokenAuth(TOKEN)) == "alice by TOKEN"


def test_the_caller_is_the_token_s_owner():
    token = ISSUER.issue("bob", real_user="gateway")
    caller, client, server = connect(TokenAuth(token), secured())
    assert (caller.user, caller.real_user, caller.method) == ("bob", "gateway", "TOKEN")
    assert caller.token_identifier == token.identifier
    assert client is server is None


@pytest.mark.parametrize("cipher", ["3des", "rc4"])
@each_wrapping
def test_wrapping(protection, cipher, monkeypatch):
    monkeypatch.setattr(digest, "CIPHERS", (cipher,))
    _, client, server = connect(TokenAuth(TOKEN), secured(protection))
    check_wrappers(client, server, private=protection == "privacy")


@each_wrapping
@given(place=st.integers(0, 100), mask=st.integers(1, 255), cut=st.booleans())
def test_a_changed_token_is_refused(protection, place, mask, cut):
    _, client, server = connect(TokenAuth(TOKEN), secured(protection))
    token = bytearray(client.wrap(b"transfer 100"))
    token[place % len(token)] ^= mask
    with pytest.raises(rpc.AuthenticationError, match="changed"):
        server.unwrap(bytes(token[: place % len(token)] if cut else token))


@each_wrapping
@pytest.mark.parametrize("fault", ["repeated", "lost", "reflected"])
def test_a_token_out_of_order_is_refused(protection, fault):
    _, client, server = connect(TokenAuth(TOKEN), secured(protection))
    first, second = client.wrap(b"one"), client.wrap(b"two")
    if fault == "repeated":
        server.unwrap(first)
    with pytest.raises(rpc.AuthenticationError):
        (client if fault == "reflected" else server).unwrap(second if fault == "lost" else first)


def test_the_client_s_favourite_protection_wins():
    offering_all = secured("authentication,integrity,privacy")
    assert b"plain" not in connect(TokenAuth(TOKEN), offering_all).client.wrap(b"plain")
    modest = TokenAuth(TOKEN, protection="Integrity, PRIVACY")
    assert b"plain" in connect(modest, offering_all).client.wrap(b"plain")


def test_a_protection_mismatch_names_both_sides():
    with pytest.raises(rpc.AuthenticationError, match=r"asks for privacy.*offers authentication"):
        connect(TokenAuth(TOKEN, protection="privacy"), secured())


def test_the_server_holds_to_its_protection_when_the_offer_is_changed():
    def weaken(message):
        for offer in message.auths:
            if offer.challenge:
                offer.challenge = offer.challenge.replace(b"auth-conf", b"auth")

    with pytest.raises(rpc.SaslError, match="protection mismatch"):
        connect(TokenAuth(TOKEN), secured("privacy"), tamper=weaken)


@pytest.mark.parametrize(
    ("token", "error", "text"),
    [
        (replace(TOKEN, password=b"guess"), rpc.SaslError, "password is wrong"),
        (
            replace(TOKEN, identifier=TOKEN.identifier.replace(b"alice", b"admin")),
            rpc.SaslError,
            "",
        ),
        (TokenIssuer(b"another key, as long").issue("alice"), rpc.SaslError, "password is wrong"),
        (TokenIssuer(b"0123456789abcdef", "OTHER").issue("alice"), rpc.SaslError, "password"),
        (ISSUER.issue("alice", lifetime=-1), rpc.InvalidTokenError, "expired"),
        (Token(b"\0junk", b"x"), rpc.InvalidTokenError, "not a RIPSTOP_TOKEN"),
    ],
)
def test_bad_tokens(token, error, text):
    with pytest.raises(error, match=text or None):
        connect(TokenAuth(token), secured())


@pytest.mark.parametrize("proof", [b"", b"rspauth=" + b"0" * 32])
def test_the_server_must_prove_that_it_knows_the_password(proof):
    def forge(message):
        if message.state == SaslMessage.SUCCESS:
            message.token = proof

    with pytest.raises(rpc.AuthenticationError, match="the server"):
        connect(TokenAuth(TOKEN, allow_simple=True), secured(), tamper=forge)


def test_a_recorded_response_is_no_good_on_another_connection():
    recorded = []

    def replay(message):
        if message.state == SaslMessage.INITIATE:
            recorded.append(message.token)
            message.token = recorded[0]

    connect(TokenAuth(TOKEN), secured(), tamper=replay)
    with pytest.raises(rpc.SaslError, match="nonce"):
        connect(TokenAuth(TOKEN), secured(), tamper=replay)


def test_a_token_holder_cannot_claim_another_name():
    class Impostor(TokenAuth):
        def handshake(self, address, protocol):
            handshake = super().handshake(address, protocol)
            handshake.user = UserInformation(effective_user="root")
            return handshake

    with pytest.raises(rpc.AccessControlError, match="that of alice, not of root"):
        connect(Impostor(TOKEN), secured())


def test_simple_needs_the_consent_of_both_sides():
    with pytest.raises(rpc.AccessControlError, match=r"SIMPLE .* Available:\[TOKEN\]"):
        connect(rpc.SimpleUser("alice"), secured())
    with pytest.raises(rpc.AuthenticationError, match="allow_simple"):
        connect(TokenAuth(TOKEN), ServerSecurity(simple=True))
    willing = TokenAuth(TOKEN, allow_simple=True)
    assert connect(willing, ServerSecurity(simple=True)).caller.method == "SIMPLE"
    assert connect(willing, secured(simple=True)).caller.method == "TOKEN"


def initiate(method, mechanism="", **details):
    choice = SaslAuth(method=method, mechanism=mechanism, **details)
    return SaslMessage(state=SaslMessage.INITIATE, auths=[choice])


NEGOTIATE = SaslMessage(state=SaslMessage.NEGOTIATE)


@pytest.mark.parametrize(
    "messages",
    [
        [NEGOTIATE, NEGOTIATE],
        [NEGOTIATE, initiate("SIMPLE")],
        [initiate("SIMPLE"), initiate("SIMPLE")],
        [NEGOTIATE, initiate("TOKEN", "PLAIN")],
        [NEGOTIATE, SaslMessage(state=SaslMessage.INITIATE)],
        [NEGOTIATE, SaslMessage(state=SaslMessage.SUCCESS)],
        [SaslMessage(state=SaslMessage.RESPONSE)],
    ],
)
def test_the_server_refuses_short_cuts(messages):
    handshake = secured().handshake(rpc.Peer(), sasl=True)
    for message in messages[:-1]:
        handshake.step(message)
    with pytest.raises((rpc.SaslError, rpc.AccessControlError)):
        handshake.step(messages[-1])
    assert not handshake.complete


def test_a_client_may_start_without_asking_for_the_offers():
    handshake = secured().handshake(rpc.Peer(), sasl=True)
    client = digest.DigestClient(TOKEN.identifier, TOKEN.password, "/default", tuple(Protection))
    challenge = handshake.step(initiate("TOKEN", "DIGEST-MD5", protocol="", server_id="default"))
    response = SaslMessage(state=SaslMessage.RESPONSE, token=client.step(challenge.token))
    client.step(handshake.step(response).token)
    assert client.complete
    assert handshake.identify(ConnectionContext()).user == "alice"


@pytest.mark.parametrize(
    ("challenge", "text"),
    [
        (b'nonce="a",nonce="b",algorithm=md5-sess', "nonce is given twice"),
        (b"algorithm=md5-sess", "nonce is missing"),
        (b'nonce="a', "no name=value"),
        (b'nonce="a",algorithm=md5-sess,maxbuf=17', "only 17 bytes"),
        (b'nonce="a",algorithm=md5-sess,qop="auth-conf",cipher="des,rc4-40"', "3des, rc4"),
        (b"x=" + b"y" * 5000, "over the limit"),
    ],
)
def test_bad_challenges(challenge, text):
    offer = SaslAuth(method="TOKEN", mechanism="DIGEST-MD5", challenge=challenge)
    with pytest.raises(rpc.AuthenticationError, match=text):
        TokenAuth(TOKEN).handshake(ADDRESS, "a.B").step(
            SaslMessage(state="NEGOTIATE", auths=[offer])
        )


@given(st.dictionaries(st.from_regex(r"[a-z-]+", fullmatch=True), st.binary(max_size=20)))
def test_directives_survive_quoting(values):
    quoted = (
        name.encode() + b' = "' + re.sub(rb'(["\\])', rb"\\\1", value) + b'"'
        for name, value in values.items()
    )
    parsed = digest.Directives(b" ,, ".join(quoted))
    assert parsed == {name: value.decode("latin-1") for name, value in values.items()}


@pytest.mark.parametrize("path", outside_data("wire/hadoop-captures.json"))
@pytest.mark.parametrize("name", ["auth", "integrity", "privacy"])
def test_answers_a_recorded_java_client_as_java_s_server_did(path, name, monkeypatch):
    class Recorded:
        def verify(self, identifier):
            return TokenGrant("alice", b"demo-password")

    captures = {capture["name"]: capture for capture in json.loads(path.read_text())["captures"]}
    chunks = [bytes.fromhex(chunk["hex"]) for chunk in captures[f"sasl_token_{name}"]["stream"]]
    monkeypatch.setattr(
        digest, "_nonce", lambda: re.search(rb'nonce="(.*?)"', chunks[1])[1].decode()
    )
    security = ServerSecurity(tokens=Recorded(), protection=tuple(Protection))
    handshake = security.handshake(rpc.Peer(), sasl=True)
    handshake.step(NEGOTIATE)
    success = handshake.step(SaslMessage.FromString(chunks[2][17:]))
    assert chunks[3].endswith(success.SerializeToString())
    if handshake.wrapper:
        assert b"getGroups" in handshake.wrapper.unwrap(
            SaslMessage.FromString(chunks[4][17:]).token
        )
