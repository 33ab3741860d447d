"""`ripstop import`. The real iptables, ufw and firewalld are in tests/system and tests/machines."""

import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from ripstop.cli.main import cli
from ripstop.manifests import loads
from ripstop.plumbing.cure_marks import COMMENT, DESCRIPTION
from tests.support.importing import Imported

OFFICE, STRANGER, STRANGER6 = "198.51.100.7", "203.0.113.7", "2001:db8:9::7"
REPLIES = "-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"


def run(*arguments, status=0, stdin=None):
    environment = {"RIPSTOP_CONFIG": "/dev/null"}
    arguments = ["import", *map(str, arguments)]
    result = CliRunner().invoke(cli, arguments, stdin, environment, catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    assert not (result.exit_code and result.stdout)
    return result


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def table(*lines, policy="DROP"):
    """The first line is line 4."""
    return "\n".join(["*filter", f":INPUT {policy} [0:0]", REPLIES, *lines, "COMMIT", ""])


@pytest.fixture
def iptables(tmp_path):
    def imports(*lines, policy="DROP", ipv6=None, options=(), status=0):
        ipv6 = table(policy=policy) if ipv6 is None else ipv6
        write(tmp_path, {"rules.v4": table(*lines, policy=policy), "rules.v6": ipv6})
        files = tmp_path / "rules.v4", tmp_path / "rules.v6"
        return run("iptables", *files, "--ssh-port=22", *options, status=status)

    return imports


def ufw_rule(*lines, comment=""):
    remark = f" comment={comment.encode().hex()}" if comment else ""
    return "\n".join([f"### tuple ### allow{remark}", *(f"-A @-user-{line}" for line in lines)])


@pytest.fixture
def ufw(tmp_path):
    """`rules` are for both families, unless they have an IPv4 address."""

    def imports(*rules, before="", defaults="", options=(), status=0):
        files = {
            "etc/default/ufw": 'IPV6=yes\nDEFAULT_INPUT_POLICY="DROP"\n'
            f'DEFAULT_OUTPUT_POLICY="ACCEPT"\nDEFAULT_FORWARD_POLICY="DROP"\n{defaults}',
            "etc/ufw/ufw.conf": "ENABLED=yes\n",
        }
        for six, icmp in (("", "icmp"), ("6", "icmpv6")):
            own = [rule for rule in rules if not (six and re.search(r"\d\.\d", rule))]
            stages = {
                "before": [
                    "" if six else before,
                    "-A @-before-input -i lo -j ACCEPT",
                    REPLIES.replace("INPUT", "@-before-input"),
                    REPLIES.replace("INPUT", "@-before-output"),
                    f"-A @-before-input -p {icmp} --{icmp}-type time-exceeded -j ACCEPT",
                    f"-A @-before-input -p {icmp} --{icmp}-type echo-request -j ACCEPT",
                ],
                "after": [
                    "-A @-after-input -m addrtype --dst-type BROADCAST -j @-skip-to-policy-input"
                ],
                "user": [*own, "-A @-user-limit -j REJECT", "-A @-user-limit-accept -j ACCEPT"],
            }
            for stage, lines in stages.items():
                text = "\n".join(["*filter", *lines, "COMMIT"]).replace("@", f"ufw{six}")
                files[f"etc/ufw/{stage}{six}.rules"] = text
        write(tmp_path, files)
        return run("ufw", f"--root={tmp_path}", *options, status=status)

    return imports


def test_ufws_rules_become_the_one_line_rules_that_a_person_would_write(ufw):
    new = "input -p tcp --dport 22 -m conntrack --ctstate NEW -m recent"
    result = ufw(
        ufw_rule(f"input -s {STRANGER} -j DROP", comment="it's a scanner"),
        ufw_rule(
            f"{new} --set",
            f"{new} --update --seconds 30 --hitcount 6 -j @-user-limit",
            "input -p tcp --dport 22 -j @-user-limit-accept",
        ),
        ufw_rule("input -p tcp -m multiport --dports 80,443 -j ACCEPT"),
        ufw_rule("input -p tcp --dport 53 -j ACCEPT", "input -p udp --dport 53 -j ACCEPT"),
        ufw_rule("input -i wg0 -j ACCEPT"),
        ufw_rule("output -p tcp --dport 25 -j REJECT --reject-with tcp-reset"),
    )
    assert Imported(result.stdout).rules == [
        "allow ping",
        f"deny --from {STRANGER}",
        "limit 22/tcp",
        "allow 80,443/tcp",
        "allow 53",
        "allow --on wg0",
        "default deny",
        "reject 25/tcp --out",
    ]
    assert "it's a scanner" in result.stdout
    assert "ports that Docker and podman publish" in result.stderr


def test_a_rule_added_to_ufws_before_rules_comes_first(ufw):
    before = f"-A @-before-input -s {STRANGER} -j DROP"
    policy = Imported(ufw(ufw_rule("input -p tcp --dport 80 -j ACCEPT"), before=before).stdout)
    assert policy.allows(OFFICE, "tcp", 80)
    assert not policy.allows(STRANGER, "tcp", 80)


def test_ufw_without_ipv6_drops_all_of_it(ufw):
    policy = Imported(ufw(ufw_rule("input -p tcp --dport 80 -j ACCEPT"), defaults="IPV6=no").stdout)
    assert policy.allows(STRANGER, "tcp", 80)
    assert policy.allows(STRANGER, "tcp", 80, out=True)
    assert not policy.allows(STRANGER6, "tcp", 80)
    assert not policy.allows(STRANGER6, "tcp", 80, out=True)


def test_ufws_routing_is_listed(ufw):
    result = ufw(ufw_rule("forward -i wg0 -j ACCEPT"), status=2)
    assert "user.rules:3: closes: routed traffic" in result.stderr


@pytest.mark.parametrize("file", ["etc/sysctl.d/99-vpn.conf", "etc/ufw/sysctl.conf"])
def test_a_routers_default_is_not_dropped_in_silence(ufw, tmp_path, file):
    assert "routed traffic is not imported" in ufw().stderr
    write(tmp_path, {file: "net/ipv4/ip_forward=1\n"})
    assert "default/ufw:4: opens: this host forwards" in ufw(status=2).stderr
    ufw(defaults='DEFAULT_FORWARD_POLICY="ACCEPT"')


def test_what_doctor_gave_the_old_firewall_is_not_imported(ufw, firewalld, iptables):
    lines = "forward -i cali+ -j ACCEPT", "input -p udp --dport 4789 -j ACCEPT"
    assert "4789" not in ufw(*(ufw_rule(line, comment=COMMENT) for line in lines)).stdout
    iptables(f"-A FORWARD -i cali+ -m comment --comment {COMMENT} -j ACCEPT")
    mark = f"<description>{DESCRIPTION}</description>"
    more = {
        "zones/ripstop.xml": f'<zone>{mark}<interface name="cali+"/></zone>',
        "policies/ripstop-to.xml": f'<policy target="ACCEPT">{mark}</policy>',
    }
    assert "cali*" not in firewalld("", more).stdout


def test_ssh_is_not_opened_by_its_failsafe(ufw, tmp_path):
    write(tmp_path, {"etc/ssh/sshd_config": "Port 2222\n"})
    office = ufw_rule(f"input -s {OFFICE} -j ACCEPT")
    assert f"allow 2222/tcp --from {OFFICE}" in Imported(ufw(office).stdout).rules
    policy = Imported(ufw(office, options=["--ssh-port=22"]).stdout)
    assert [policy.allows(each, "tcp", 22) for each in (OFFICE, STRANGER, STRANGER6)] == [1, 0, 0]


def test_ssh_is_not_closed_in_silence(ufw):
    result = ufw()
    assert not Imported(result.stdout).allows(OFFICE, "tcp", 22)
    assert "nobody can log in" in result.stderr


def test_rules_for_one_host_govern_no_other(ufw):
    rules = [ufw_rule(f"input -p tcp -d 192.0.2.2 --dport {port} -j ACCEPT") for port in (22, 80)]
    own, other = (Imported(ufw(*rules, options=[f"--host={h}"]).stdout) for h in ("h", "other"))
    assert [own.allows(OFFICE, "tcp", port) for port in (80, 81)] == [True, False]
    assert other.allows(OFFICE, "tcp", 81)


@pytest.mark.parametrize(
    ("line", "effect"),
    [
        ("-A INPUT -m mac --mac-source 02:00:00:00:00:01 -j ACCEPT", "closes"),
        ("-A INPUT -m set --match-set bad src -j DROP", "opens"),
        ("-A INPUT -s 0.0.0.7/0.0.0.255 -j ACCEPT", "closes"),
        ("-A INPUT -m recent --rcheck --seconds 9 --hitcount 2 --name knock -j DROP", "opens"),
        ("-A INPUT -p tcp -m limit --limit 1/s -j DROP", "opens"),
        ("-A INPUT -m conntrack --ctstate DNAT -j ACCEPT", "closes"),
        ("-A INPUT -i lo -p tcp --dport 81 -j DROP", "opens"),
        ("-A INPUT -j NFQUEUE --queue-num 1", "may open or close"),
        ("-A OUTPUT -m owner --uid-owner 33 -j REJECT", "opens"),
        ("-A OUTPUT -p udp --dport 53 -j DROP", "opens"),
        ("-A FORWARD -i eth1 -j DROP", "opens"),
        ("-A INPUT -p icmp -m limit --limit 1/s -j ACCEPT", "opens"),
    ],
)
def test_what_cannot_be_carried_over_is_listed_and_stops_the_import(iptables, line, effect):
    listed = f"rules.v4:4: {effect}: "
    assert listed in iptables(line, status=2).stderr
    result = iptables(line, options=["--skip-unsupported"])
    assert listed in result.stderr
    assert listed in result.stdout
    assert not Imported(result.stdout).allows(OFFICE, "tcp", 80)
    result = iptables(line, options=["--skip-unsupported", "--json"])
    assert (4, effect) in [
        (d["line"], d["effect"]) for d in json.loads(result.stdout)["differences"]
    ]


def test_a_rate_holds_for_a_later_and_wider_allow(iptables):
    recent = "-A INPUT -p tcp --dport 80 -m recent --name web"
    lines = f"{recent} --set", f"{recent} --update --seconds 60 --hitcount 4 -j DROP"
    rules = Imported(iptables(*lines, policy="ACCEPT").stdout).rules
    assert rules == ["limit 80/tcp --from 0.0.0.0/0 --rate 4/minute"]


def test_a_family_that_was_not_given_is_not_left_open(iptables):
    saved = table("-A INPUT -p tcp --dport 22 -j ACCEPT")
    assert "closes: no rules for IPv6" in run("iptables", "-", stdin=saved, status=2).stderr
    result = run("iptables", "-", "--skip-unsupported", stdin=saved)
    assert not Imported(result.stdout).allows(STRANGER6, "tcp", 80)
    result = iptables(ipv6="")
    assert "IPv6 that no rule denies is let in" in result.stderr
    assert Imported(result.stdout).allows(STRANGER6, "tcp", 80)


def test_nat_is_listed_but_dockers_own_is_not():
    saved = f"""# Generated by iptables-save v1.8.9
{table()}*nat
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 8080
COMMIT
# Generated by ip6tables-save v1.8.9
{table()}"""
    listed = run("iptables", "-", stdin=saved, status=2).stderr
    assert re.findall(r"(?m)^-:(\d+)", listed) == ["8"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-A INPUT -p tcp --dport 70000 -j ACCEPT", "'70000' is not a port; use 0 to 65535"),
        ("-A INPUT -p tcp --dport 90:80 -j ACCEPT", "put the lower one first"),
        ("-A INPUT -p tcp --dport nosuch -j ACCEPT", "not in /etc/services"),
        ("-A INPUT --dport 80 -j ACCEPT", "needs a protocol"),
        ("-A INPUT -s 10.0.0.256 -j DROP", "is not an address"),
        ("-A INPUT -s 10.0.0.1 -j DROP\n-A INPUT -s ::1 -j DROP", "among the rules for IPv"),
        ("-A INPUT -j INPUT", "makes a loop"),
        ("-A INPUT -p tcp -j", "-j takes one value"),
        ('-A INPUT -m comment --comment "open -j ACCEPT', "quotation is not closed"),
        ("iptables -A INPUT -j DROP", "give what `iptables-save` prints"),
    ],
)
def test_a_bad_line_is_refused_even_when_skipping(iptables, line, message):
    result = iptables(line, options=["--skip-unsupported"], status=2)
    assert re.search(r"rules.v[46]:\d: ", result.stderr)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "no filter table"),
        (table().removesuffix("COMMIT\n"), "cut short"),
        (table() * 2, "second"),
    ],
)
def test_output_that_is_not_whole_is_refused(saved, message):
    assert message in run("iptables", "-", "--skip-unsupported", stdin=saved, status=2).stderr


def test_chains_that_multiply_are_refused(iptables):
    lines = [f"-A c{n} ! -s 10.{n}.{k}.0/24 -j c{n + 1}" for n in range(20) for k in range(3)]
    result = iptables("-A INPUT -j c0", *lines, "-A c20 -p tcp -j ACCEPT", status=2)
    assert "more than 10,000 rules" in result.stderr


def test_a_file_from_windows_gives_the_same_rules():
    saved = table('-A INPUT -p tcp --dport 22 -m comment --comment "café -j DROP" -j ACCEPT')
    forms = saved.encode(), saved.replace("\n", " \r\n").encode("utf-16")
    plain, windows = (run("iptables", "-", "--skip-unsupported", stdin=f).stdout for f in forms)
    assert plain == windows
    assert "café -j DROP" in plain


_WORDS = (
    "-p tcp|-p icmp|-p 0|!|-s|10.0.0.0/8|-d 0.0.0.0/0|--dport|--sport 0|22|1:|-i|eth+|+|-m limit|"
    "--limit|-m recent --set|--update --seconds 1 --hitcount|--icmp-type|3/4|--tcp-flags|ALL|"
    '--syn|--state NEW|--src-range|-j a|-g a|-j DROP|-j ACCEPT|-j RETURN|"|--comment'
)
_lines = st.lists(st.sampled_from(_WORDS.split("|")), max_size=4).map(" ".join)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(_lines, _lines)
def test_any_rule_is_imported_or_refused_by_its_line(first, second):
    saved = table(f"-A INPUT {first} -j a", f"-A a {second} -j ACCEPT")
    result = run("iptables", "-", "--skip-unsupported", "--ssh-port=22", stdin=saved, status=None)
    if result.exit_code:
        assert re.match(r"-:[45]: ", result.stderr), result.stderr
    else:
        assert "ripstop-rules" in {each.key.name for each in loads(result.stdout).documents}


@pytest.fixture
def firewalld(tmp_path):
    def imports(public, more=(), options=(), status=0):
        ssh = '<port protocol="tcp" port="22"/>'
        files = {
            "etc/firewalld/firewalld.conf": "DefaultZone=public\n",
            "etc/firewalld/zones/public.xml": f'<zone><service name="ssh"/>\n{public}</zone>',
            "usr/lib/firewalld/zones/public.xml": '<zone target="ACCEPT"/>',
            "usr/lib/firewalld/services/ssh.xml": f"<service>{ssh}</service>",
        }
        write(
            tmp_path, files | {f"etc/firewalld/{name}": text for name, text in dict(more).items()}
        )
        return run("firewalld", f"--root={tmp_path}", *options, status=status)

    return imports


def test_a_zone_becomes_one_line_rules_with_its_denies_first(firewalld, tmp_path):
    zone = f"""<port port="8000-8010" protocol="tcp"/><interface name="eth0"/>
        <rule family="ipv4"><source address="{STRANGER}"/><drop/></rule>"""
    assert Imported(firewalld(zone).stdout).rules == [
        f"deny --from {STRANGER}",
        "allow 22/tcp",
        "allow 8000:8010/tcp",
        "allow icmp",
        "default reject",
    ]
    result = firewalld(zone, options=[tmp_path / "etc/firewalld/zones/public.xml"], status=2)
    assert "public.xml:1: closes: what comes from outside" in result.stderr


def test_a_packet_meets_only_its_own_zone(firewalld):
    more = {
        "zones/work.xml": '<zone><source ipset="office"/><port port="81" protocol="tcp"/></zone>',
        "zones/trusted.xml": '<zone target="ACCEPT"><interface name="wg+"/></zone>',
        "ipsets/office.xml": f'<ipset type="hash:ip"><entry>{OFFICE}</entry></ipset>',
    }
    policy = Imported(firewalld('<port port="80" protocol="tcp"/>', more).stdout)

    def reached(source, on):
        return [port for port in (22, 80, 81, 82) if policy.allows(source, "tcp", port, on=on)]

    assert reached(OFFICE, "eth0") == reached(OFFICE, "wg0") == [81]
    assert reached(STRANGER, "eth0") == reached(STRANGER6, "eth0") == [22, 80]
    assert reached(STRANGER, "wg0") == [22, 80, 81, 82]
    assert "work.xml:1: may open" in firewalld("", options=["public"], status=2).stderr


def test_a_negated_source_keeps_to_its_family_and_priorities_hold(firewalld):
    port = '<port port="80" protocol="tcp"/>'
    zone = f"""<rule family="ipv4"><source address="{OFFICE}" invert="True"/>{port}<accept/></rule>
        <rule priority="1">{port}<drop/></rule>"""
    policy = Imported(firewalld(zone).stdout)
    assert [policy.allows(each, "tcp", 80) for each in (OFFICE, STRANGER, STRANGER6)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("zone", "message"),
    [
        ("<masquerade/>", "closes: left out"),
        ('<forward-port port="80" protocol="tcp" to-port="81"/>', "closes: left out"),
        ('<rule><source mac="02:00:00:00:00:01"/><drop/></rule>', "opens: left out"),
        (
            '<rule><service name="ssh"/><accept><limit value="3/m"/></accept></rule>',
            "opens: a rate",
        ),
        ('<service name="shh"/>', "there is no service 'shh'"),
        ('<port port="70000" protocol="tcp"/>', "'70000' is not a port"),
        ('<port protocol="tcp"/>', "<port> has no port"),
        ('<rule><service name="ssh"/></rule>', "firewalld would refuse this rule"),
        ('<port port="80" protocol="tcp">', "not well-formed XML"),
    ],
)
def test_a_zones_line_that_is_bad_or_unsupported_is_named(firewalld, zone, message):
    assert f"public.xml:2: {message}" in firewalld(zone, status=2).stderr


def test_firewallds_rules_outside_zones_are_listed(firewalld, tmp_path):
    write(tmp_path, {"etc/NetworkManager/system-connections/lan": "[connection]\nzone=drop\n"})
    more = {"policies/out.xml": '<policy target="DROP"/>', "direct.xml": "<direct><rule/></direct>"}
    more |= {"zones/public/web.xml": "<zone/>", "firewalld.conf": "AllowZoneDrifting=yes"}
    listed = firewalld("", more, status=2).stderr
    assert "web.xml: may open" in listed
    assert "firewalld.conf:1: closes" in listed
    assert all(f"{place}: may open" in listed for place in ("out.xml:1", "direct.xml:1", "lan:2"))
