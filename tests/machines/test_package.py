"""The Debian package, from its installation to its purge, probed from outside throughout."""

import pytest

from tests.support.guests import images
from tests.support.guests.operator import (
    CLOSED,
    POLICY_FILE,
    SETTINGS_FILE,
    expect_open,
    never_open,
    protect,
)

AGENT_PROCESS = "systemctl show --value -p MainPID ripstop-up"
LEFT = "find /etc /usr/bin /usr/lib /usr/share /var/lib /run -maxdepth 4 -name '*ripstop*'"


@pytest.mark.timeout(900)
def test_it_installs_offline_upgrades_and_is_purged_only_once_unprotected(machines):
    guest = machines.start(installed=None)
    guest.put("/root", images.package(guest.debian))
    guest.run("dpkg -i ripstop.deb", timeout=400)
    protect(guest)
    guest.run(f"echo '# mine' >>{SETTINGS_FILE}")
    before = guest.run(AGENT_PROCESS).stdout
    with never_open(guest):
        # dpkg takes the same steps for the same version as for a newer one.
        guest.run("dpkg -i ripstop.deb", timeout=400)
        assert guest.run(AGENT_PROCESS).stdout not in (before, "0\n")
        assert guest.read(SETTINGS_FILE).endswith(b"# mine\n")

        refused = guest.run("dpkg --purge ripstop", check=False)
        assert refused.returncode and "this host is protected" in refused.stderr
        guest.run("systemctl is-active ripstop-up; systemctl disable ripstop-up")
        assert guest.reboot() == "running"
        expect_open(guest, 80, 443)

    guest.run("systemctl enable ripstop-controller; ripstop cleanup; dpkg --purge ripstop")
    expect_open(guest, 80, 443, CLOSED)
    assert guest.run(LEFT).stdout.split() == ["/etc/ripstop"]
    assert guest.run("find /etc/ripstop -type f; nft list tables").stdout.split() == [POLICY_FILE]
