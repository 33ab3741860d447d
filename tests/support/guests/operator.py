"""What an operator does by `docs/cluster.md`, and what must hold meanwhile."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager

from ripstop.lab.daemon import RIPSTOP, lab_environment
from tests.support.controller import eventually
from tests.support.guests.guest import GATEWAY
from tests.support.guests.probes import ANSWERED, DROPPED
from tests.support.secure import run_command

SSH, CLOSED = 22, 8080
POLICY_FILE, SETTINGS_FILE = "/etc/ripstop/policies/host.yaml", "/etc/ripstop/ripstop.toml"


def host_policy(*ports):
    return f"""\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {{name: web-host}}
spec:
  selector: has(ripstop/host)
  ingress:
    - action: Allow
      protocol: TCP
      destination: {{ports: {list(ports)}}}
"""


def protect(guest):
    """Under `ripstop-up`, with ports 80 and 443 open."""
    guest.listen(SSH, 80, 443, CLOSED)
    guest.write(POLICY_FILE, host_policy(80, 443))
    guest.run("systemctl enable --now ripstop-up")


def expect_open(guest, *ports):
    """Of the ports that `protect` listens on, these and SSH."""
    for port in (SSH, 80, 443, CLOSED):
        if port in (SSH, *ports):
            assert guest.probe(port, patience=30) == ANSWERED, port
        else:
            assert guest.probe(port, patience=1) == DROPPED, port


@contextmanager
def never_open(guest, port=CLOSED):
    with (
        guest.watch(port, interval=0.05) as ipv4,
        guest.watch(port, interval=0.05, ipv6=True) as ipv6,
    ):
        yield
    assert (ipv4.passed, ipv6.passed) == ([], [])
    assert ipv4.counts[DROPPED] and ipv6.counts[DROPPED]


def status_of(guest):
    return json.loads(guest.run("ripstop status --json").stdout)


def failed_units(guest):
    listed = guest.run("systemctl --failed --plain --no-legend").stdout
    return [line.split()[0] for line in listed.splitlines()]


@contextmanager
def controller_outside():
    """Runs beside the test, at native speed. Yields a function that runs an admin's command."""
    with tempfile.TemporaryDirectory() as data:
        options = [f"--config={os.devnull}", f"--data={data}", f"--listen={GATEWAY}:7643"]
        socket = f"{data}/controller.sock"
        with subprocess.Popen([*RIPSTOP, "controller", *options], env=lab_environment()) as process:
            try:
                eventually(lambda: os.path.lexists(socket))
                yield lambda line, **more: run_command(
                    line, RIPSTOP_CONTROLLER=f"unix:{socket}", **more
                )
            finally:
                process.kill()
