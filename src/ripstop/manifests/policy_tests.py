"""Ripstop's PolicyTest."""

from ripstop.manifests.fields import Field
from ripstop.policy.base import Key
from ripstop.policy.policy_tests import PolicyTest, Row


def policy_test(key: Key, document: Field) -> PolicyTest:
    listed = document["spec"].only("expect")["expect"]
    listed.required("[{source: outside, destination: shop/db, verdict: deny}]")
    if not (items := listed.items()):
        listed.error("is empty, so nothing would be tested", "add an expectation")
    rows = (_row(number, item) for number, item in enumerate(items, start=1))
    return PolicyTest(key, tuple(rows), origin=document.origin)


def _row(number: int, field: Field) -> Row:
    field.only("source", "destination", "protocol", "port", "verdict")
    port = field["port"].text()
    return Row(
        number,
        field["source"].required("shop/*").text(),
        field["destination"].required("shop/db").text(),
        field["protocol"].text().lower() or ("tcp" if port else "any"),
        port or "any",
        field["verdict"].required("deny").choice({"allow": True, "deny": False}, False),
    )
