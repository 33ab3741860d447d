"""Restricting SSH under `ripstop up`: real processes, a real sshd, and real packets."""

import socket

import pytest

from ripstop.controller.rollout import LOCK_OUT_TRIAL_MS
from tests.support.controller import ControllerThread, eventually
from tests.support.manifests import gnp
from tests.support.ssh_cases import CASES, HOST, SOURCES
from tests.support.sshd import SshServer
from tests.support.up import Up

OFFICE, OTHER = SOURCES["office"], SOURCES["other"]


@pytest.fixture
def up(netns):
    with Up(SOURCES.values()) as made:
        yield made


def only_from(address, port=2201):
    source = f"source: {{nets: [{address}/32]}}"
    rule = f"{{action: Allow, protocol: TCP, {source}, destination: {{ports: [{port}]}}}}"
    return gnp(f"selector: has(host)\ningress: [{rule}]")


@pytest.mark.parametrize("backend", ["nftables", pytest.param("iptables", marks=pytest.mark.heavy)])
def test_the_kernel_lets_in_whom_the_manual_says(up, backend):
    up.start("--no-host-endpoint", "--ssh-port=22", f"--backend={backend}")
    with socket.create_server(("", 22), family=socket.AF_INET6, dualstack_ipv6=True, backlog=999):
        for case, (policies, expected) in CASES.items():
            up.apply(HOST, *policies, prune=True, unprotect=["h"])
            for name, address in SOURCES.items():
                is_let_in = name in expected.split()
                assert up.connects(address, 22, 20 if is_let_in else 0.05) == is_let_in, (
                    case,
                    name,
                )


def test_a_change_that_shuts_everybody_out_is_a_trial(up):
    with SshServer(up.itself, 2201) as sshd:
        up.start("--failsafe-inbound=tcp:10.0.0.0/8:9100")
        assert "tcp/2201 (SSH), udp/68, udp/546, tcp/9100 from 10.0.0.0/8" in up.run("status")
        assert not up.apply(only_from(OTHER)).confirm_within_ms, "nobody is logged in"
        up.apply(only_from(OFFICE))
        with sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}") as answers:
            up.until(lambda: up.facts().logins)
            harmless = only_from(OFFICE).replace("2201", "2201, 80")
            assert not up.apply(harmless).confirm_within_ms
            assert answers()
            [ssh] = (each for each in up.ask("status")["hosts"][0]["failsafes"] if each["ssh"])
            assert (ssh["port"], ssh["state"]) == (2201, "taken over")

            warning = f"this shuts out everybody who is logged in to h by SSH (root from {OFFICE})"
            preview = up.ask("apply -f - --dry-run", stdin=only_from(OTHER))
            assert preview["lock_outs"] == [warning]
            result = up.ask("apply -f - --wait", stdin=only_from(OTHER))
            assert result["lock_outs"] == [warning]
            assert result["confirm_within_s"] * 1000 == LOCK_OUT_TRIAL_MS
            assert not up.connects(OFFICE, 2201, 0.1)
            up.admin.wait(up.admin.settle(keep=False).revision, 60)
        with sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}"):
            up.until(lambda: up.facts().logins)
            assert up.apply(only_from(OTHER)).lock_outs
            up.run("confirm")
            assert not up.admin.status().HasField("trial")
            assert up.connects(OTHER, 2201, 20) and not up.connects(OFFICE, 2201, 0.1)


def test_a_controller_undoes_it_by_what_the_agent_reports(up, tmp_path, monkeypatch):
    monkeypatch.setattr("ripstop.controller.rollout.LOCK_OUT_TRIAL_MS", 1000)
    with ControllerThread(tmp_path) as controller, SshServer(up.itself, 2201) as sshd:
        up.start_agent(controller.address)
        up.apply(HOST, only_from(OFFICE))
        with sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}"):
            up.until(lambda: up.facts().logins)
            assert "undone in 1 s" in up.run("apply -f -", stdin=only_from(OTHER))
            up.until(lambda: up.admin.history(1)[0].action.startswith("undo"))
        assert not up.admin.wait(up.admin.status().revision, 60)
        assert up.connects(OFFICE, 2201, 20) and not up.connects(OTHER, 2201, 0.1)

        assert "there is no host 'hh'" in up.run("exposed hh", status=2)
        up.daemon.stop()
        eventually(lambda: not up.admin.status().nodes[0].live)
        assert "h: it is silent" in up.run("exposed", status=1)


def test_one_login_that_stays_is_enough(up):
    with (
        SshServer(up.itself, 2201) as sshd,
        sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}") as answers,
        sshd.login(up.outside, up.itself.v4, f"-b {OTHER} -R *:8080:localhost:80"),
    ):
        up.start()
        up.until(lambda: len(up.facts().logins) == 2)
        up.apply(gnp("selector: has(host)\ntypes: [Ingress]"))
        assert up.connects(OTHER, 2201, 20) and not up.connects(OTHER, 8080, 0.1)
        assert not up.apply(only_from(OFFICE)).confirm_within_ms
        assert answers()


def test_files_that_shut_everybody_out_stay_undone_until_they_are_saved_again(up):
    def note():
        return up.admin.status().nodes[0].health_report

    with SshServer(up.itself, 2201) as sshd:
        with sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}"):
            up.write(only_from(OTHER))
            up.start(f"--file={up.file}")
            up.until(lambda: "needs `ripstop confirm`" in note())
            assert not up.admin.wait(up.admin.status().revision, 60, ["h"])
            assert not up.connects(OFFICE, 2201, 0.1)
            up.admin.settle(keep=False)
            up.until(lambda: "was not confirmed" in note())
            assert up.connects(OFFICE, 2201, 20)

        # As at a boot, nobody is logged in.
        up.daemon.kill()
        up.daemon.start()
        up.until(lambda: up.daemon.log().count("was not confirmed") == 2)
        with sshd.login(up.outside, up.itself.v4, f"-b {OFFICE}") as answers:
            undone = up.admin.status().revision
            up.write(only_from(OFFICE))
            up.until(lambda: up.admin.status().revision > undone)
            up.until(lambda: "was not confirmed" not in note())
            assert not up.admin.wait(up.admin.status().revision, 60, ["h"])
            assert not up.connects(OTHER, 2201, 0.1)
            assert answers() and not up.admin.status().HasField("trial")
