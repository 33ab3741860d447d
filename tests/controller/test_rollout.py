import pytest

from ripstop import rpc
from ripstop.controller import admin_service, history
from ripstop.manifests import Document
from ripstop.messages import admin_pb2 as pb
from ripstop.protocols.admin import AdminProtocol
from ripstop.protocols.errors import Refused, TrialOpen
from tests.support.controller import eventually
from tests.support.documents import allow, manifest, texts

FIRST, SECOND = allow("first", "web", "db"), allow("second", "web", "cache")
EDITED = allow("first", "api", "db")
TIER = manifest("Tier", "security", {"order": 1})
IN_TIER = allow("guard", "web", "db", tier="security")


def stored(admin):
    return [Document.from_json(one.document).body for one in admin.get().objects]


def changes(response):
    return [(change.action, change.key.name) for change in response.changes]


def test_apply_says_what_changed(admin):
    assert changes(admin.apply(texts(FIRST))) == [("created", "first")]
    response = admin.apply(texts(EDITED, SECOND))
    assert changes(response) == [("changed", "first"), ("created", "second")]
    again = admin.apply(texts(EDITED, SECOND))
    assert (again.revision, changes(again), again.unchanged) == (response.revision, [], 2)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: texts(IN_TIER), "security"),
        (lambda: texts(EDITED), "twice"),
        (lambda: ["{not json"], "."),
        (lambda: [texts(SECOND)[0].replace("Allow", "Alow")], "Alow"),
    ],
)
def test_one_bad_document_changes_nothing(admin, bad, message):
    with pytest.raises(Refused, match=message):
        admin.apply(texts(FIRST) + bad())
    assert (admin.status().revision, stored(admin)) == (0, [])


def test_a_tier_goes_only_with_its_policies(admin):
    admin.apply(texts(TIER, IN_TIER))
    tier, guard = pb.Key(kind="Tier", name="security"), pb.Key(kind=IN_TIER["kind"], name="guard")
    with pytest.raises(Refused, match="security"):
        admin.apply([], delete=[tier])
    admin.apply([], delete=[tier, guard])
    assert stored(admin) == []
    with pytest.raises(Refused, match="there is no Tier security"):
        admin.apply([], delete=[tier])


def test_prune_deletes_the_rest_and_a_dry_run_nothing(admin):
    admin.apply(texts(FIRST, SECOND))
    assert changes(admin.apply(texts(FIRST), prune=True, dry_run=True)) == [("deleted", "second")]
    assert stored(admin) == [FIRST, SECOND]
    admin.apply(texts(FIRST), prune=True)
    assert stored(admin) == [FIRST]


def test_a_stale_edit_is_refused(admin):
    def based_on(revision, body):
        return texts(body | {"metadata": body["metadata"] | {"resourceVersion": str(revision)}})

    seen = admin.apply(texts(FIRST)).revision
    admin.apply(based_on(seen, EDITED))
    with pytest.raises(Refused, match=f"changed in revision {seen + 1}"):
        admin.apply(based_on(seen, allow("first", "other", "db")))
    assert stored(admin) == [EDITED]


def test_a_repeated_request_is_not_done_twice(server, admin):
    request = pb.ApplyRequest(options=pb.WriteOptions(request_id=b"one"), documents=texts(FIRST))
    with rpc.get_proxy(AdminProtocol, server.address) as proxy:
        answer = proxy.apply(request)
        admin.apply(texts(EDITED))
        assert proxy.apply(request) == answer
    assert stored(admin) == [EDITED]


def test_rollback_returns_to_any_revision_also_after_a_restart(server, admin):
    states = [[], [FIRST], [EDITED, SECOND], [SECOND]]
    for state in states[1:]:
        admin.apply(texts(*state), prune=True)
    server.stop()
    server.start()
    for revision in (1, 3, 0, 2):
        admin.rollback(revision)
        assert stored(admin) == states[revision]
    assert [entry.action for entry in admin.history(2)] == ["rollback to 0", "rollback to 2"]
    with pytest.raises(Refused, match="no revision 99"):
        admin.rollback(99)


def test_the_history_is_bounded(admin, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHANGES", 3)
    for number in range(1, 6):
        admin.apply(texts(allow("first", f"app-{number}", "db")))
    assert [entry.revision for entry in admin.history()] == [3, 4, 5]
    with pytest.raises(Refused, match="too old"):
        admin.rollback(1)
    admin.rollback(2)
    assert stored(admin) == [allow("first", "app-2", "db")]


def test_a_listing_is_whole_over_many_pages(admin, monkeypatch):
    monkeypatch.setattr(admin_service, "MAX_PAGE_BYTES", 1)
    admin.apply(texts(FIRST, SECOND, TIER))
    assert stored(admin) == [FIRST, SECOND, TIER]


def test_a_trial_holds_other_changes_up_until_it_is_confirmed(admin):
    admin.apply(texts(FIRST), confirm_within=600)
    with pytest.raises(TrialOpen):
        admin.apply(texts(SECOND))
    admin.settle(keep=True)
    admin.apply(texts(SECOND))
    assert stored(admin) == [FIRST, SECOND]


def test_a_trial_undoes_itself_also_after_a_restart(server, admin):
    admin.apply(texts(FIRST))
    trial = admin.apply(texts(EDITED, SECOND), confirm_within=0.2).revision
    server.stop()
    server.start()
    eventually(lambda: not admin.status().HasField("trial"))
    assert stored(admin) == [FIRST]
    assert admin.history(1)[0].action == f"undo {trial}"
    with pytest.raises(Refused, match="no such change"):
        admin.settle(trial, keep=True)
