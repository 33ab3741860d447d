"""A stored PolicyTest refuses the changes that would break it."""

import pytest

from ripstop.protocols.errors import Refused
from tests.support.documents import texts
from tests.support.random_policies import document
from tests.support.secure import run_command


def pod(name, app):
    return document("v1", "Pod", name, {}, namespace="shop", labels={"app": app})


def guard(*peers):
    spec = {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{"from": list(peers)}]}
    return document("networking.k8s.io/v1", "NetworkPolicy", "db", spec, namespace="shop")


def only(source):
    expect = [
        {"source": "shop/api", "destination": "shop/db", "port": 5432, "verdict": "allow"},
        {"source": f"* except {source}", "destination": "shop/{app=db}", "verdict": "deny"},
    ]
    return document("ripstop/v1", "PolicyTest", "db", {"expect": expect})


API = {"podSelector": {"matchLabels": {"app": "api"}}}
OPS = {"namespaceSelector": {"matchLabels": {"team": "ops"}}}
PODS = pod("api", "api"), pod("db", "db")


def test_a_change_that_breaks_an_expectation_is_refused(server, admin):
    admin.apply(texts(*PODS))
    with pytest.raises(Refused, match="would be allowed"):
        admin.apply(texts(only("shop/{app=api}")))
    revision = admin.apply(texts(guard(API), only("shop/{app=api}"))).revision
    assert "2 passed" in run_command("test", RIPSTOP_CONTROLLER=server.address)
    with pytest.raises(Refused, match=r"\{team=ops\}/\{\} -> shop/db tcp/8080 would be allowed"):
        admin.apply(texts(guard(API, OPS)))
    with pytest.raises(Refused, match="shop/api -> shop/db tcp/5432 would be denied"):
        admin.apply(texts(pod("api", "renamed")))
    for line in ("delete netpol shop/db", "delete netpol shop/db --dry-run", "delete pod shop/api"):
        assert "PolicyTest db expects" in run_command(
            line, RIPSTOP_CONTROLLER=server.address, status=2
        )
    assert admin.status().revision == revision
    admin.apply(texts(guard(API, OPS), only("shop/{app=api}, {team=ops}/*")))
    admin.apply(texts(pod("web", "web")))
