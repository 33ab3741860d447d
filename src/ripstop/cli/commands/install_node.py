"""`ripstop install-node`"""

from pathlib import Path

import click

from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.host import host_name
from ripstop.cli.output import BadInput, as_bad_input
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.node_join import NodeJoin
from ripstop.integrations.cni.install import NetworkClash
from ripstop.integrations.cni.node import NodeInstaller

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("install-node")
@click.option("--root", type=_FOLDER, required=True, help="Where the node's files are mounted.")
@click.option("--join-from", type=_FOLDER, required=True, help="The pod's token, and the CA.")
@click.option("--name", type=host_name, required=True, help="The Node's name.")
@data_option
def command(root: Path, join_from: Path, name: str, data: Path) -> None:
    """Join a Kubernetes node, and give it the CNI plugin. The agent's pod runs this first.

    A node that cannot join is left as it was.

    \b
    Example:
      ripstop install-node --root /host --join-from /run/join --name node-1
    """
    try:
        installer = NodeInstaller(root)
        installer.require_no_other_network()
        with as_bad_input(DaemonError):
            NodeJoin(join_from, name, data).join_if_new()
        data.chmod(0o700)  # The kubelet made it, open to all.
        for step in installer.install():
            click.echo(step)
    except (NetworkClash, OSError) as error:
        raise BadInput(f"cannot install on this node: {error}") from error
