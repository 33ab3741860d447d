"""`--wait` does not report success for a change that a host cannot enforce."""

import json

from tests.support.documents import manifest
from tests.support.rebooting import Rebooting


def test_waiting_fails_while_an_endpoint_is_in_error(netns):
    def endpoint(interface):
        spec = {"node": "box", "interfaceName": interface}
        return json.dumps(manifest("HostEndpoint", "uplink", spec))

    with Rebooting() as box:
        box.start("up")
        said = box.admin("apply -f - --wait", stdin=endpoint("eht0"), status=1)
        assert "box: host endpoint uplink is in error: there is no interface eht0" in said
        assert "every host enforces" not in said
        line = "apply -f - --wait --json --unprotect box"
        result = json.loads(box.admin(line, stdin=endpoint("eth0")))
        assert result["behind"] == result["errors"] == []
