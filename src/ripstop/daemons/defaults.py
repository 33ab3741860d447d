"""Where the daemons listen and keep their files, unless they are told otherwise."""

from pathlib import Path

DEFAULT_ADDRESS = "unix:/run/ripstop/controller.sock"
DEFAULT_PORT = 7643
DEFAULT_DATA = Path("/var/lib/ripstop")
DEFAULT_POLICIES = Path("/etc/ripstop/policies")
NODE_CREDENTIALS = "node.pem"
HOST_FOLDER, CLUSTER_FOLDER = "flows", "cluster-flows"


def is_local(address: str) -> bool:
    return address.startswith("unix:")
