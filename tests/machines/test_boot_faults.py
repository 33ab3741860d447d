"""A protected host boots with something broken. `tests/system/test_boot.py` has more faults."""

from tests.support.guests.operator import (
    CLOSED,
    POLICY_FILE,
    SETTINGS_FILE,
    SSH,
    controller_outside,
    expect_open,
    failed_units,
    host_policy,
    never_open,
    protect,
)

DATA = "/var/lib/ripstop"


def why_it_fails(guest, unit):
    assert guest.run(f"systemctl start {unit}", check=False).returncode
    return log_of(guest, unit)


def log_of(guest, unit):
    return guest.run(f"journalctl --sync; journalctl -b -u {unit} -o cat").stdout


def test_up_is_broken_in_every_way_at_once(guest):
    """And nftables.service loads a dump of older rules."""
    protect(guest)
    guest.run("systemctl stop ripstop-up; nft list ruleset >/etc/nftables.conf")
    guest.write(POLICY_FILE, host_policy(80))
    guest.run(f"""
        systemctl start ripstop-up
        systemctl stop ripstop-up
        systemctl enable nftables
        sed -i '/^\\[up]/a flow-lgo = "all"' {SETTINGS_FILE}
        truncate -s 5000 {DATA}/store.db
        echo {DATA} {DATA} none bind,ro >>/etc/fstab
    """)
    with never_open(guest), never_open(guest, 443):
        assert guest.reboot() == "degraded"
        expect_open(guest, 80)
        assert failed_units(guest) == ["ripstop-up.service"]
        assert "did you mean flow-log" in log_of(guest, "ripstop-up")
        doctor = guest.run("ripstop doctor", check=False)
        assert (doctor.returncode, "no agent runs" in doctor.stdout) == (1, True)
        guest.run(f"sed -i /flow-lgo/d {SETTINGS_FILE}; mount -o remount,bind,rw {DATA}")
        assert "store.db is damaged" in why_it_fails(guest, "ripstop-up")
        guest.run(f"mv {DATA}/store.db /root; systemctl start ripstop-up")
        expect_open(guest, 80)


def test_the_whole_data_folder_is_deleted(guest):
    protect(guest)
    guest.run(f"systemctl disable --now ripstop-up; rm -r {DATA}")
    with never_open(guest):
        guest.reboot()
        expect_open(guest)
        guest.run("systemctl start ripstop-up")
        expect_open(guest, 80, 443)
    guest.run("systemctl stop ripstop-up; ripstop cleanup; test ! -e /etc/ripstop/protected")


def test_python_was_upgraded_and_ripstop_cannot_run(guest):
    protect(guest)
    guest.run("systemctl stop ripstop-up; mv /opt/ripstop/current/lib{,.old}")
    with never_open(guest):
        guest.reboot()
        expect_open(guest)
        assert "ripstop-rules.service" in failed_units(guest)
        guest.run("mv /opt/ripstop/current/lib{.old,}; systemctl restart ripstop-up")
        expect_open(guest, 80, 443)


def test_an_agent_cannot_read_its_credentials(guest):
    guest.listen(SSH, 80, 443, CLOSED)
    with controller_outside() as admin:
        admin("apply -f -", stdin=host_policy(80))
        guest.run(admin("invite").splitlines()[-1] + " --label role=web")
        admin("enforce web-1 --wait")
    guest.run(f"chmod 644 {DATA}/node.pem")
    with never_open(guest):
        assert guest.reboot() == "degraded"
        expect_open(guest, 80)
        assert failed_units(guest) == ["ripstop-agent.service"]
        assert "node.pem" in log_of(guest, "ripstop-agent")
    guest.run(f"chmod 600 {DATA}/node.pem; truncate -s 0 {DATA}/node.pem; nft flush ruleset")
    why_it_fails(guest, "ripstop-agent")
    expect_open(guest, 80)


def test_with_no_good_source_only_the_failsafes_are_open(guest):
    protect(guest)
    guest.run(f"systemctl stop ripstop-up; truncate -s 5000 {DATA}/*.db")
    guest.write(POLICY_FILE, "broken: [")
    with never_open(guest):
        assert guest.reboot() == "degraded"
        expect_open(guest)
        assert "only its failsafes are open" in log_of(guest, "ripstop-rules")
        guest.write(POLICY_FILE, host_policy(80))
        guest.run("systemctl start ripstop-up")
        expect_open(guest, 80)
