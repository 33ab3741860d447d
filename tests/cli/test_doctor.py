import json

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.host import Host, dropped, passes, run
from tests.support.updates import policy, rule, tier

BLOCKERS = {
    "a drop policy": """nft 'add table inet wall;
        add chain inet wall pass { type filter hook forward priority 10; policy drop; }'""",
    "a final reject": """nft 'add table inet wall;
        add chain inet wall pass { type filter hook forward priority 10; };
        add rule inet wall pass reject'""",
    "a verdict map": """nft 'add table inet wall;
        add chain inet wall pass { type filter hook forward priority 10; };
        add rule inet wall pass ct state vmap { established : accept, new : drop }'""",
    "iptables-nft": "iptables-nft -P FORWARD DROP",
    "iptables-legacy": "iptables-legacy -P FORWARD DROP",
    "forwarding off": "sysctl -w net.ipv4.ip_forward=0",
}


def doctor(*options):
    result = CliRunner().invoke(cli, ["doctor", "--json", *options])
    return result.exit_code, [f for f in json.loads(result.output) if f["level"] != "ok"]


def test_a_clean_host_is_well_and_is_left_as_it_was(netns):
    result = CliRunner().invoke(cli, ["doctor"])
    assert result.exit_code == 0 and "takes our rules" in result.output
    assert run("nft list ruleset") == ""


@pytest.mark.parametrize("blocker", BLOCKERS)
def test_what_breaks_workloads_is_named_and_its_cure_works(netns, blocker):
    with Host() as host:
        a = host.plumb("a", 1)
        host.start(policy("web", [rule(udp=80)]), a.update(tiers=[tier(ingress=["web"])]))
        run(BLOCKERS[blocker])
        assert dropped(host.outside, a)
        status, [finding] = doctor()
        assert (status, finding["level"]) == (1, "problem")
        run(finding["cure"].removeprefix("run: ").partition(", and keep")[0])
        assert passes(host.outside, a, 80) and dropped(host.outside, a, 81)
        assert doctor() == (0, [])


@pytest.mark.parametrize("backend", ["iptables-nft", "iptables-legacy"])
def test_a_drop_policy_behind_our_own_iptables_rules_is_harmless(netns, backend):
    with Host(backend) as host:
        a = host.plumb("a", 1)
        host.start(a.update())
        run(BLOCKERS[backend])
        assert passes(host.outside, a) and passes(a, host.outside)
        assert doctor() == (0, [])


def test_with_no_workload_a_drop_policy_is_only_a_warning(netns):
    run(BLOCKERS["iptables-nft"])
    status, [finding] = doctor()
    assert status == 0 and "would drop workloads' traffic" in finding["text"]


def test_fix_leaves_the_machines_files_alone_from_another_namespace(netns):
    run("iptables-nft -N ufw-user-input; iptables-nft -P FORWARD DROP")
    status, [fix, blockage] = doctor("--fix")
    assert status == 1 and "cannot change ufw: its files are for the machine's" in fix["text"]
    assert blockage["cure"] == "run: ripstop doctor --fix"


def test_a_shared_mark_bit_is_a_warning(netns):
    run("""nft 'add table ip vpn; add chain ip vpn tag;
        add rule ip vpn tag meta mark set meta mark & 0xff00ffff | 0x40000'""")
    status, [finding] = doctor()
    assert status == 0 and "0x40000" in finding["text"]
    assert doctor("--mark-mask", "0xff000000") == (0, [])


def test_calicos_own_rules_are_a_problem(netns):
    run("iptables -N cali-FORWARD")
    status, [finding] = doctor()
    assert status == 1 and "Calico" in finding["text"]


def test_a_missing_program_is_named_with_its_package(netns, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    status, findings = doctor("--backend", "iptables")
    assert status == 1 and "install iptables and ipset" in findings[0]["cure"]


def test_a_plugin_that_containerd_cannot_find_is_a_problem(netns, tmp_path, monkeypatch):
    config, networks = tmp_path / "config.toml", tmp_path / "net.d"
    config.write_text(
        '[plugins."io.containerd.grpc.v1.cri".cni]\n'
        f'bin_dir = "{tmp_path}/lib"\nconf_dir = "{networks}"'
    )
    (tmp_path / "containerd").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("ripstop.integrations.cni.install.CONTAINERD_CONFIG", config)
    assert doctor() == (0, [])
    CliRunner().invoke(cli, f"install cni --kubernetes --conf-dir {networks} --bin-dir {tmp_path}")
    status, [finding] = doctor()
    assert status == 1 and f"not where containerd looks ({tmp_path}/lib)" in finding["text"]
    CliRunner().invoke(cli, finding["cure"].removeprefix("run: ripstop "))
    assert doctor() == (0, [])
