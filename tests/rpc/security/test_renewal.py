"""Renewing and cancelling an issuer's tokens."""

from dataclasses import replace

import pytest

from ripstop import rpc
from ripstop.rpc.security import TokenIssuer
from tests.support.rpc_demo import Clock

KEY = bytes(16)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def issuer(clock):
    return TokenIssuer(KEY, clock=clock)


def test_renewals_last_until_the_max_lifetime(issuer, clock):
    token = issuer.issue("bob", renewer="yarn", lifetime=10, max_lifetime=25)
    for clock.now, expiry in (1009, 1019), (1018, 1025):
        assert issuer.renew(token, "yarn").timestamp() == expiry
    clock.now = 1024
    assert issuer.verify(token.identifier).user == "bob"
    clock.now = 1025
    with pytest.raises(rpc.InvalidTokenError, match="expired"):
        issuer.verify(token.identifier)


def test_a_token_that_was_not_renewed_in_time_stays_expired(issuer, clock):
    token = issuer.issue("bob", renewer="yarn", lifetime=10)
    for clock.now in 1010, 9000:
        issuer.issue("other", renewer="yarn")  # which at the second time purges the store
        with pytest.raises(rpc.InvalidTokenError, match="expired"):
            issuer.renew(token, "yarn")


@pytest.mark.parametrize(("renewer", "canceller"), [("", "bob"), ("yarn", "bob"), ("yarn", "yarn")])
def test_a_cancelled_token_is_refused_wherever_the_store_is_shared(renewer, canceller, clock):
    store = {}
    first, second = (TokenIssuer(KEY, clock=clock, store=store) for _ in range(2))
    token = first.issue("bob", renewer=renewer)
    second.cancel(token, canceller)
    clock.now += 7200
    first.issue("other", renewer="yarn")
    for use in lambda: first.verify(token.identifier), lambda: first.renew(token, "yarn"):
        with pytest.raises(rpc.InvalidTokenError, match="cancelled"):
            use()


def test_a_renewable_token_is_refused_without_its_store(issuer, clock):
    token = issuer.issue("bob", renewer="yarn")
    with pytest.raises(rpc.InvalidTokenError, match="unknown here"):
        TokenIssuer(KEY, clock=clock).verify(token.identifier)


def test_only_the_named_users_may_renew_or_cancel(issuer):
    token, plain = issuer.issue("bob", renewer="yarn"), issuer.issue("bob")
    for action, target, user in [
        (issuer.renew, token, "bob"),
        (issuer.renew, plain, ""),
        (issuer.renew, replace(token, password=b"guess"), "yarn"),
        (issuer.cancel, token, "eve"),
        (issuer.cancel, plain, ""),
    ]:
        with pytest.raises(rpc.AccessControlError):
            action(target, user)
        assert issuer.verify(target.identifier).user == "bob"
