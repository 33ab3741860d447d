"""Running the page's server as a real process, and flows for it to show."""

import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from ripstop.flows.record import FlowEnd
from ripstop.lab.daemon import RIPSTOP, lab_environment
from tests.support import flows
from tests.support.controller import eventually
from tests.support.http import fetch


class Served:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.port = eventually(self.ports)[0]
        self.url = f"http://127.0.0.1:{self.port}/"

    def ports(self):
        """One for each time that the page was started."""
        assert self.process.poll() is None, self.log.read_text()
        return list(map(int, re.findall(r"the page is at \S+:(\d+)/", self.log.read_text())))

    def status(self, condition=lambda status: status["edition"]):
        return eventually(lambda: condition(now := fetch(self.port, "/api/status").json()) and now)


@contextmanager
def serving(*arguments):
    """`ripstop ARGUMENTS`, until its page is up."""
    with tempfile.NamedTemporaryFile() as log:
        command = [*RIPSTOP, *map(str, arguments)]
        with subprocess.Popen(command, stderr=log, env=lab_environment()) as process:
            try:
                yield Served(process, Path(log.name))
            finally:
                process.kill()


def flow(source, destination, port, verdict="allow", **fields):
    """Each end is a workload's name, or an outside address."""

    def flow_end(name):
        return FlowEnd("10.9.9.9", name, "Deployment") if "/" in name else FlowEnd(name)

    now = round(time.time() * 1000)
    usual = {"first": now, "last": now, "logged": now, "host": "node-1"}
    usual |= {"direction": "ingress" if "/" in destination else "egress", "tier": "default"}
    return flows.flow(
        flow_end(source), flow_end(destination), port, verdict=verdict, **usual | fields
    )


def gateway(rule="", web=""):
    """A host that serves tcp/80, with one more rule, or one more field in that of tcp/80."""
    return f"""
apiVersion: projectcalico.org/v3
kind: HostEndpoint
metadata: {{name: gw}}
spec: {{node: gw, interfaceName: "*", expectedIPs: [192.0.2.1]}}
---
apiVersion: ripstop/v1
kind: GlobalNetworkPolicy
metadata: {{name: gateway}}
spec:
  selector: all()
  ingress: [{{action: Allow, protocol: TCP, destination: {{ports: [80]}}, {web}}}, {rule}]
"""
