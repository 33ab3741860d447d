"""A host that has lost all its saved files boots closed, and still finds its controller."""

import subprocess

import pytest

from ripstop.lab.daemon import RIPSTOP, lab_environment
from tests.support.one_host import OneHost

pytestmark = pytest.mark.heavy


def test_the_rules_that_stand_in_do_not_shut_the_agent_in(netns):
    with OneHost() as site:
        host = site.host
        host.kill()
        host.plug_in()
        for file in host.data.glob("agent.*"):
            if file.is_file():
                file.write_bytes(b"damaged" if file.stat().st_size else b"")
        with host.namespace.entered():
            restore = [*RIPSTOP, "restore-rules", f"--data={host.data}"]
            assert subprocess.run(restore, env=lab_environment()).returncode == 1
        host.command[-1] = (
            "--controller=192.0.2.1:7000,192.0.2.1:7001"  # with two, it gives up sooner
        )
        site.boot()
        site.until_open(1001)
