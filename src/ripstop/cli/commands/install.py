"""`ripstop install`"""

import re
from pathlib import Path
from typing import Any

import click

from ripstop.cli.options.agent_socket import socket_option
from ripstop.cli.options.common import FILE
from ripstop.cli.options.host import interface_prefix_option
from ripstop.cli.output import BadInput, as_bad_input
from ripstop.hadoop import ConfigurationError
from ripstop.integrations import fail2ban as fail2ban_action
from ripstop.integrations.cni import install
from ripstop.integrations.docker import api as docker_api
from ripstop.integrations.docker import install as docker_driver
from ripstop.integrations.podman.storage import PodmanError
from ripstop.integrations.podman_install import install as install_podman
from ripstop.integrations.yarn import YarnSetupError
from ripstop.integrations.yarn.install import install as install_yarn
from ripstop.kernel.other_firewalls.cures import cure_docker

_PLAIN_FOLDER = click.Path(file_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.group()
def command() -> None:
    """Set a container runtime, or fail2ban, up to use Ripstop. Running it again is safe.

    \b
    Examples:
      sudo ripstop install docker
      sudo ripstop install podman
      sudo ripstop install cni --conf-dir /etc/cni/net.d --kubernetes
    """


@command.command()
@click.option(
    "--bin-dir", type=_FOLDER, help="For the plugin.  [default: /opt/cni/bin, and containerd's]"
)
@click.option("--conf-dir", type=_FOLDER, help="Also write a network, 10-ripstop.conflist, here.")
@click.option("--kubernetes", is_flag=True, help="That network is for the cluster's pods.")
@socket_option
def cni(bin_dir: Path | None, conf_dir: Path | None, kubernetes: bool, socket: Path) -> None:
    """Install the CNI plugin ripstop-cni.

    \b
    Example:
      sudo ripstop install cni --conf-dir /etc/cni/net.d
    """
    if kubernetes and not conf_dir:
        raise BadInput("--kubernetes describes the network; say where it goes with --conf-dir")
    settings: dict[str, Any] = {"socket": str(socket)}
    if kubernetes:
        settings["runtime"] = "kubernetes"
    path = conf_dir / "10-ripstop.conflist" if conf_dir else None
    try:
        if path:
            install.require_own_name(path, "ripstop")
            if kubernetes:
                install.require_first(path)
        folders = [bin_dir] if bin_dir else install.bin_dirs()
        for folder in folders:
            click.echo(f"wrote {install.install_plugin(folder)}")
        if path:
            install.write_network(path, "ripstop", settings, *install.standard_plugins(folders[0]))
            click.echo(f"wrote {path}")
    except (install.NetworkClash, OSError) as error:
        raise BadInput(f"cannot install the plugin: {error}") from error


@command.command()
@click.option("--network", default="ripstop", show_default=True, help="The network's name.")
@click.option("--namespace", help="The namespace of its containers.  [default: default]")
@click.option("--bin-dir", type=_FOLDER, help="For the plugin, if podman looks somewhere unusual.")
@click.option("--conf-dir", type=_FOLDER, help="The same for a CNI network.")
@socket_option
def podman(
    network: str, namespace: str | None, bin_dir: Path | None, conf_dir: Path | None, socket: Path
) -> None:
    """Give podman a network whose containers obey the policy of their labels.

    \b
    Example:
      sudo ripstop install podman
      sudo podman run --network ripstop --label app=web nginx
    """
    _require_names(network, namespace)
    settings = {"socket": str(socket), **({"namespace": namespace} if namespace else {})}
    with as_bad_input(PodmanError, install.NetworkClash, OSError):
        for step in install_podman(network, settings, bin_dir, conf_dir):
            click.echo(step)


@command.command()
@click.option("--network", default="ripstop", show_default=True, help="The network's name.")
@click.option("--namespace", help="The namespace of its containers.  [default: default]")
@click.option(
    "--docker-socket",
    type=FILE,
    default=docker_api.DEFAULT_SOCKET,
    show_default=True,
    help="Docker's socket.",
)
@click.option("--remove", is_flag=True, help="Take the driver and all its networks away again.")
@interface_prefix_option
@socket_option
def docker(
    network: str,
    namespace: str | None,
    docker_socket: Path,
    remove: bool,
    interface_prefixes: tuple[str, ...],
    socket: Path,
) -> None:
    """Give Docker a network whose containers obey the policy of their labels.

    Docker and the agent must both be running. Neither needs a restart.

    \b
    Example:
      sudo ripstop install docker
      sudo docker run --network ripstop --label app=web nginx
    """
    _require_names(network, namespace)
    options = {"namespace": namespace} if namespace else {}
    steps = (
        docker_driver.remove(socket)
        if remove
        else docker_driver.install(network, options, socket, docker_socket.absolute())
    )
    with as_bad_input(docker_api.DockerError, OSError):
        for step in steps:
            click.echo(step)
    if remove:
        return
    for text, has_failed in cure_docker(interface_prefixes):
        click.echo(text, err=has_failed)
    click.echo(f"start containers with: docker run --network {network} --label KEY=VALUE …")


def _require_names(network: str, namespace: str | None) -> None:
    for flag, name in (("--network", network), ("--namespace", namespace or "default")):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            raise BadInput(f"{flag}: {name!r} is not a name; use letters, digits, '-' and '_'")


@command.command()
@click.option(
    "--conf-dir", type=_FOLDER, default="/etc/fail2ban", show_default=True, help="fail2ban's."
)
def fail2ban(conf_dir: Path) -> None:
    """Give fail2ban an action that bans an address on every host.

    \b
    Example:
      sudo ripstop install fail2ban
    """
    try:
        click.echo(f"wrote {fail2ban_action.install(conf_dir)}")
    except OSError as error:
        cure = "install fail2ban first, and run this as root"
        raise BadInput(f"cannot write to {conf_dir}/action.d: {error.strerror}; {cure}") from error
    click.echo("Put `banaction = ripstop` in jail.local, and restart fail2ban.")


@command.command()
@click.option("--user", required=True, help="The account that runs the NodeManager.")
@click.option(
    "--conf",
    type=_PLAIN_FOLDER,
    envvar="HADOOP_CONF_DIR",
    default="/etc/hadoop/conf",
    show_default=True,
    show_envvar=True,
    help="The site files that name the ResourceManager.",
)
@click.option("--classpath", show_default="from `yarn classpath`", help="The NodeManager's jars.")
@click.option(
    "--folder",
    type=_PLAIN_FOLDER,
    default="/usr/local/lib/ripstop-yarn",
    show_default=True,
    help="For the jar and the launcher.",
)
@socket_option
def yarn(user: str, conf: Path, classpath: str | None, folder: Path, socket: Path) -> None:
    """Build the container executors, and let the NodeManager run their launcher through sudo.

    \b
    Example:
      sudo ripstop install yarn --user yarn --classpath "$(yarn classpath)"
    """
    try:
        written = install_yarn(user, conf, classpath, folder, socket)
    except (YarnSetupError, ConfigurationError) as error:
        raise BadInput(str(error)) from error
    except OSError as error:
        raise BadInput(f"cannot install the executors: {error}; run it as root") from error
    for path in written:
        click.echo(f"wrote {path}")
    click.echo(
        "Add the jar to the NodeManager's class path, set "
        "yarn.nodemanager.container-executor.class to\n"
        "ripstop.yarn.LinuxExecutor or ripstop.yarn.DefaultExecutor, and restart it."
    )
