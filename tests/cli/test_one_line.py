"""One-line rules against a real controller, judged by `explain`."""

import json
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import pytest

from ripstop import rpc
from ripstop.analysis.diff import diff
from ripstop.analysis.exposure import exposed
from ripstop.cli.connection import as_messages
from ripstop.cli.inputs import fetch
from ripstop.cli.one_line import Written, require_clear_target
from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import BadInput
from ripstop.cli.reports import exposed as exposed_report
from ripstop.cli.reports import rules as rules_report
from ripstop.cli.reports.rule_notes import caveats
from ripstop.daemons.defaults import DEFAULT_ADDRESS
from ripstop.manifests import Manifests, loads, to_yaml
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import end, ports
from ripstop.manifests.rule_list.plan import Plan
from ripstop.policy import explain
from ripstop.policy.facts import HostFacts
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.network import TCP
from ripstop.policy.policies import Direction
from ripstop.protocols.admin import AdminClient
from tests.support.controller import ControllerThread
from tests.support.manifests import gnp
from tests.support.secure import run_command

OFFICE, STRANGER = "198.51.100.7", "203.0.113.7"
PODS = "---\n".join(
    f"{{apiVersion: v1, kind: Pod, metadata: {{name: {app}, labels: {{app: {app}}}}}}}\n"
    for app in ("web", "api", "db")
)


class Site:
    def __init__(self, address):
        self.address = address

    def __call__(self, line, **options):
        return run_command(line, RIPSTOP_CONTROLLER=self.address, **options)

    def present(self):
        return fetch(ControllerTarget(self.address))

    def rules(self):
        return [each["rule"] for each in json.loads(self("rules --json"))["rules"]]

    def allows(self, source, port, destination="host:h"):
        return explain(self.present().cluster(), source, destination, "tcp", port).allowed


@pytest.fixture
def ripstop(tmp_path):
    with ControllerThread(tmp_path) as server:
        site = Site(server.address)
        host = wildcard_host_endpoint("h", {}, ["192.0.2.2"], "test")
        site("apply -f -", stdin=f"{to_yaml([host.body])}---\n{PODS}")
        yield site


def test_a_port_that_is_opened_to_some_closes_to_the_rest_and_stays_so(ripstop):
    assert "ripstop protect --to app=db" in ripstop("allow 5432/tcp --from app=api --to app=db")
    assert ripstop.allows("default/api", 5432, "default/db")
    assert not ripstop.allows("default/web", 5432, "default/db")
    assert ripstop.allows("default/web", 9187, "default/db")
    ripstop("rules delete 1")
    assert ripstop.rules() == ["default deny 5432/tcp --to app=db"]
    assert "add --yes" in ripstop("protect --to app=db", status=2)
    ripstop("protect --to app=db --yes")
    assert not ripstop.allows("default/web", 9187, "default/db")
    assert "allow ping --to app=db" not in ripstop.rules()


@pytest.mark.parametrize("first", ["rules", "protect --yes"])
def test_a_limit_does_not_open_ssh_again(ripstop, first):
    ripstop(first)
    ripstop("allow ssh --from 198.51.100.0/24")
    assert "--from any" in ripstop("limit ssh")
    assert "limit 22/tcp --from 198.51.100.0/24" in ripstop.rules()
    assert (ripstop.allows(OFFICE, 22), ripstop.allows(STRANGER, 22)) == (True, False)
    assert "is wider than" in ripstop("limit ssh --from any")
    assert ripstop.allows(STRANGER, 22)


@pytest.mark.parametrize("where", ["", "--to host:h"])
def test_a_limit_on_one_of_a_rules_ports_lets_nobody_else_in(ripstop, where):
    ripstop(f"allow ssh 5432/tcp --from {OFFICE}")
    ripstop(f"limit ssh {where}")
    assert ripstop.rules()[:2] == [
        f"limit 22/tcp --from {OFFICE} {where}".strip(),
        f"allow 22,5432/tcp --from {OFFICE}",
    ]
    assert not ripstop.allows(STRANGER, 22)
    assert "(default deny 22,5432/tcp)" in ripstop(f"explain {STRANGER} host:h tcp/22", status=1)


def test_each_rule_goes_where_it_has_its_effect(ripstop):
    for line in ("allow 80/tcp", "deny --from 203.0.113.0/24", f"allow 443/tcp --from {STRANGER}"):
        ripstop(line)
    assert (ripstop.allows(STRANGER, 80), ripstop.allows(STRANGER, 443)) == (False, True)
    assert "first decided by rule 2 (deny --from 203.0.113.0/24)" in ripstop("allow 81/tcp")
    assert "deleted rule 3 (allow 80/tcp)" in ripstop("reject http")
    assert not ripstop.allows(OFFICE, 80)
    assert "is now shadowed" in ripstop("deny 1:1000/tcp --before 1")
    assert ripstop.rules()[0] == "deny 1:1000/tcp"


def test_what_a_rule_will_not_do_is_said(ripstop):
    ripstop("allow 80,443/tcp --comment web")
    again = ripstop("allow 443,80/TCP")
    assert "is there already" in again and "0 changed" in again
    assert "adds nothing to rule 1" in ripstop(f"allow 80/tcp --from {OFFICE}")
    assert "nothing matches app=dv" in ripstop("allow 5432 --to app=dv")
    assert "a failsafe keeps 53 open" in ripstop("deny dns --out")
    ripstop("apply -f -", stdin=gnp("ingress: [{action: Deny, source: {nets: [10.0.0.0/8]}}]"))
    assert "before the Deny rules of GlobalNetworkPolicy" in ripstop("allow 81")
    assert "(tier default: " in (table := ripstop("rules")) and "web" in table
    ripstop("allow ssh")
    assert "failsafe is back" in ripstop("allow ssh --delete")


def test_the_objects_go_through_git_and_history(ripstop):
    printed = ripstop("allow 80/tcp -o yaml") + "---\n" + ripstop("limit ssh -o yaml")
    assert "tcp/25" in ripstop("deny 25/tcp --out --dry-run").partition("dry run")[2]
    assert ripstop.rules() == []
    ripstop("apply -f -", stdin=printed)
    ripstop("deny 25/tcp --out")
    assert len(loads(ripstop("rules -o yaml")).documents) == 4
    assert "0 changed" in ripstop("apply -f -", stdin=ripstop("rules -o yaml"))
    ripstop("rollback 2")
    assert ripstop.rules() == ["allow 80/tcp", "limit 22/tcp"]


def test_two_admins_at_once_lose_nothing(ripstop):
    plans = [Plan(ripstop.present()) for _ in range(2)]
    plans[0].add(OneLineRule("allow", ports("80/tcp")))
    plans[1].add(OneLineRule("deny", source=end(STRANGER)))
    with AdminClient([ripstop.address]) as admin, ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda plan: admin.apply(d.to_json() for d in plan.documents), plans))
    assert ripstop.rules() == [f"deny --from {STRANGER}", "allow 80/tcp"]


def test_among_several_hosts_a_rule_must_say_where_it_holds():
    def host(ssh_port):
        return HostFacts((Failsafe(Direction.INGRESS, TCP, ssh_port, is_ssh=True),))

    facts = {"a": host(22), "b": host(2222)}
    plan = Plan(
        Manifests([wildcard_host_endpoint(name, {}, [], "") for name in facts], facts=facts)
    )
    with pytest.raises(BadInput, match="--to host:a"):
        require_clear_target(plan.cluster, Written("allow", ["80"]))
    with pytest.raises(BadInput, match="different ports"):
        Written("allow", ["ssh"], destination=end("hosts")).rule_in(plan)
    on_b = Written("allow", ["ssh"], destination=end("host:b"))
    assert on_b.rule_in(plan).text == "allow 2222/tcp --to host:b"


BAD = {
    "allow htps": "did you mean https?",
    "allow 70000/tcp": "a port is from 1 to 65535",
    "allow 0": "a port is from 1 to 65535",
    "allow 90:80/tcp": "write 80:90",
    "allow 80/tpc": "use tcp, udp or sctp",
    "allow 80,/tcp": "is not a port",
    "allow '' --from 10.0.0.0/8": "an argument is empty",
    "allow 80 --from ''": "is no address",
    "allow 80 --on ''": "an argument is empty",
    "allow 22 from 10.0.0.1": "write --from ADDRESS",
    "deny 203.0.113.7": "goes after --from or --to",
    "deny 203.0.113.0/24": "goes after --from or --to",
    "allow 80 --from 10.0.0.256": "is no address",
    "allow 80 --from 10.0.0.1,app=db": "mixes labels",
    "allow 80 --from app=a,app=b": "make a rule for each",
    "allow 80 --from app=a --from env=b": "make a rule for each",
    "allow 80 --from ::1 --to 192.0.2.2": "mixes IPv4 and IPv6",
    "allow 80 --on 'eth 0'": "an interface name",
    "limit 80 --rate fast": "as in 12/minute",
    "allow": "say what to allow",
    "deny --out": "ripstop protect --out",
    "allow 80 --before 3": "there is no rule 3",
    "allow 80 --delete": "there is no rule `allow 80`",
    "rules delete 0": "there is no rule 0",
    "rules delete": "takes the numbers",
    "protect --to app=dv --yes": "nothing matches app=dv",
    "protect --from 10.0.0.0/8": "ripstop allow",
}


def test_bad_input_gets_the_cure_and_changes_nothing(ripstop):
    for line, cure in BAD.items():
        assert cure in ripstop(line, status=2), line
    assert json.loads(ripstop("status --json"))["revision"] == 1


DATABASE = """
apiVersion: projectcalico.org/v3
kind: WorkloadEndpoint
metadata: {name: db, labels: {app: db}, annotations: {ripstop/runtime: run}}
spec:
  node: h
  interfaceName: cali1
  profiles: [projectcalico-default-allow]
  ipNetworks: [10.146.0.2/32]
  ports: [{protocol: TCP, port: 5432, hostPort: 15432}]
"""


def planned(*rules):
    """The last rule, for a host that has the others and publishes a database."""
    documents = [wildcard_host_endpoint("h", {}, ["192.0.2.2"], ""), *loads(DATABASE).documents]
    facts = {"h": HostFacts((), interfaces={ip_address("192.0.2.2"): "eth0"})}
    for rule in rules:
        plan = Plan(Manifests(documents, facts=facts))
        plan.add(rule)
        documents = [*documents, *plan.documents]
    return plan


def on_db(action, source="any"):
    return OneLineRule(action, ports("5432/tcp"), end(source), end("app=db"))


@pytest.mark.parametrize(
    "denial", [OneLineRule("deny", ports("15432/tcp")), OneLineRule("deny", source=end(OFFICE))]
)
def test_a_hosts_deny_that_a_workloads_rule_overrules_is_pointed_out(denial):
    def is_said(notes):
        return any("does NOT close 15432/tcp on h" in each for each in notes)

    allowed = on_db("allow", "198.51.100.0/24")
    for plan in (planned(allowed, denial), planned(denial, allowed)):
        assert explain(plan.outcome(), OFFICE, "192.0.2.2", "tcp", 15432).allowed
        assert is_said(caveats(plan)) and is_said(rules_report.notes(plan.outcome(), plan.listed))
    assert not is_said(caveats(planned(denial)))
    assert not is_said(caveats(planned(allowed, denial, OneLineRule("allow", ports("80")))))
    cured = planned(allowed, denial, on_db("deny", "198.51.100.0/25,198.51.100.128/26"))
    assert not is_said(rules_report.notes(cured.outcome(), cured.listed))


@pytest.mark.parametrize(("name", "is_said"), [("eht0", True), ("eth0", False), ("eth*", False)])
def test_an_interface_that_the_host_lacks_is_pointed_out(name, is_said):
    notes = caveats(planned(OneLineRule("deny", ports("443"), interface=name)))
    assert any(f"matches {name} at present" in each and "eth0" in each for each in notes) == is_said


def test_exposed_cites_a_rule_as_the_list_does():
    plan = planned(OneLineRule("allow", ports("80")), OneLineRule("allow", ports("15432/tcp")))
    (row,) = exposed_report.as_rows(exposed(plan.outcome()), plan.listed)
    assert row[-1] == "allowed by rule 2 (allow 15432/tcp)"


def test_a_dry_run_for_a_host_with_containers_does_not_speak_of_pods():
    plan = planned(OneLineRule("deny", source=end(OFFICE)))
    closed = diff(plan.cluster, plan.outcome()).closed
    assert closed.edges and not closed.possible_edges


def test_the_list_names_bans_and_a_part_of_a_rule_is_not_deleted(ripstop):
    ripstop("allow 80,443/tcp")
    assert "part of rule 1 (allow 80,443/tcp)" in ripstop("allow 443/tcp --delete", status=2)
    ripstop(f"ban {STRANGER}")
    assert "1 ban; see `ripstop get bans`" in ripstop("rules")


def test_a_single_host_is_told_to_start_up():
    with pytest.raises(BadInput, match="`ripstop up`"), as_messages([DEFAULT_ADDRESS]):
        raise rpc.ConnectError("refused")


def test_explain_names_a_rule_by_its_words_unless_it_was_edited(ripstop):
    ripstop("deny 25/tcp")
    question = f"explain {STRANGER} host:h tcp/25"
    assert "denied by the one-line rule (deny 25/tcp)" in ripstop(question, status=1)
    edited = OneLineRule("deny", ports("25/tcp")).document(1).body
    ripstop("apply -f -", stdin=to_yaml([edited]).replace("Deny", "Allow"))
    assert "allowed by rule 1 of GlobalNetworkPolicy ripstop-rules." in ripstop(question)
