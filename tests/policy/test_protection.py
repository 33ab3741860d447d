import pytest

from ripstop.policy.protection import losses
from tests.support.documents import host_endpoint, host_policy, manifest, objects

ALLOW, PASS = {"action": "Allow"}, {"action": "Pass"}
BAN = {"action": "Deny", "source": {"nets": ["198.51.100.0/24"]}}
FROM_ANYWHERE = {"action": "Allow", "source": {"nets": ["0.0.0.0/0"]}}
HOST, GUARD = host_endpoint("a"), host_policy("guard")
BANS = host_policy("bans", ingress=[BAN], preDNAT=True, applyOnForward=True)
EGRESS = host_policy("out", ingress=[], egress=[BAN], types=["Egress"])
TIER, IN_TIER = manifest("Tier", "first", {"order": 1}), host_policy("guard", tier="first")
ETH0 = host_endpoint("a", interfaceName="eth0", expectedIPs=["192.0.2.1"])
BY_ADDRESS = host_endpoint("a", interfaceName="", expectedIPs=["192.0.2.1"])
WITH_PROFILE = host_endpoint("a", profiles=["own"])
UNPOLICED = "a's ingress would no longer be policed"


def profile(*rules):
    return manifest("Profile", "own", {"ingress": list(rules)})


def lost(before, after, hosts=None):
    old, new = objects(*before), objects(*after)
    changes = {key: new.get(key) for key in {*old, *new} if old.get(key) != new.get(key)}
    return "\n".join(map(str, losses(old, changes, hosts or {"a": "a"})))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([HOST, GUARD], [HOST], UNPOLICED),
        ([HOST, GUARD], [GUARD], UNPOLICED),
        ([HOST, GUARD], [HOST, host_policy("guard", selector="role == 'wbe'")], UNPOLICED),
        ([HOST, GUARD], [host_endpoint("a", role="wbe"), GUARD], UNPOLICED),
        ([HOST, GUARD], [host_endpoint("b", "a"), GUARD], UNPOLICED),
        ([HOST, GUARD], [HOST, {**GUARD, "kind": "StagedGlobalNetworkPolicy"}], UNPOLICED),
        (
            [HOST, GUARD],
            [GUARD, {**HOST, "apiVersion": "ripstop/v1", "kind": "StagedHostEndpoint"}],
            UNPOLICED,
        ),
        ([HOST, GUARD], [HOST, host_policy("guard", types=["Egress"])], UNPOLICED),
        ([HOST, GUARD], [HOST, host_policy("guard", preDNAT=True, applyOnForward=True)], UNPOLICED),
        ([HOST, GUARD], [HOST, GUARD, host_policy("all", ingress=[ALLOW])], UNPOLICED),
        ([HOST, GUARD], [HOST, host_policy("guard", ingress=[PASS])], UNPOLICED),
        ([HOST, GUARD], [HOST, host_policy("guard", ingress=[FROM_ANYWHERE])], UNPOLICED),
        (
            [HOST, GUARD],
            [HOST, GUARD, host_policy("a", ingress=[{**ALLOW, "ipVersion": 6}])],
            UNPOLICED,
        ),
        ([HOST, GUARD], [ETH0, GUARD], UNPOLICED),
        (
            [HOST, GUARD],
            [HOST, GUARD, host_endpoint("a", "b", "db", interfaceName="eth1")],
            "on eth1",
        ),
        ([ETH0, GUARD], [host_endpoint("a", interfaceName="eht0"), GUARD], "on eth0"),
        ([BY_ADDRESS, GUARD], [GUARD], "on 192.0.2.1"),
        ([HOST, GUARD, BANS], [HOST, BANS], "no longer be denied by default"),
        ([HOST, BANS], [HOST], UNPOLICED),
        ([HOST, GUARD, EGRESS], [HOST, GUARD], "a's egress"),
        ([HOST, host_policy("guard", applyOnForward=True)], [HOST, GUARD], "forwarded ingress"),
        (
            [HOST, TIER, IN_TIER],
            [HOST, IN_TIER, manifest("Tier", "first", {"defaultAction": "Pass"})],
            "Tier first",
        ),
        ([WITH_PROFILE, profile()], [WITH_PROFILE, profile(ALLOW)], "Profile own"),
        ([host_endpoint("a", profiles=[])], [HOST], UNPOLICED),
    ],
)
def test_a_slip_is_a_loss(before, after, words):
    assert words in lost(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([HOST], []),
        ([HOST, GUARD], [HOST, host_policy("renamed")]),
        ([HOST, GUARD], [host_endpoint("a", "renamed"), GUARD]),
        ([HOST, GUARD], [HOST, host_policy("guard", ingress=[BAN])]),
        ([HOST, GUARD], [host_endpoint("a", profiles=[])]),
        ([HOST, GUARD], [host_endpoint("a", role="db"), host_policy("guard", selector="all()")]),
        ([HOST, GUARD, host_policy("second")], [HOST, GUARD]),
        ([HOST, host_policy("all", ingress=[ALLOW])], [HOST]),
        ([ETH0, GUARD], [HOST, GUARD]),
        ([ETH0, GUARD], [BY_ADDRESS, GUARD]),
        ([BY_ADDRESS, GUARD], [ETH0, GUARD]),
        ([host_endpoint("never-joined"), GUARD], []),
    ],
)
def test_other_changes_are_not(before, after):
    assert not lost(before, after)


def test_a_host_with_a_new_name_is_compared_with_its_former_self():
    assert not lost([HOST, GUARD], [host_endpoint("b"), GUARD], {"a": "b"})
    assert "its name" in lost([HOST, GUARD], [HOST, GUARD], {"a": "b"})
