"""`ripstop rpc call`: one call to any Hadoop RPC server, with JSON in and out."""

import sys
from pathlib import Path

import click

from ripstop import rpc
from ripstop.cli.output import BadInput, print_json
from ripstop.hadoop import Configuration
from ripstop.hadoop.conf.services import SERVICES, find_service
from ripstop.hadoop.dynamic import target
from ripstop.hadoop.dynamic.json_method import find_method
from ripstop.hadoop.dynamic.proto_files import load_services
from ripstop.hadoop.proxy import retry_policy
from ripstop.plumbing.text import printable
from ripstop.rpc.security import KerberosLogin

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group()
def command() -> None:
    """Talk to Hadoop RPC servers.

    \b
    Example:
      ripstop rpc call conf yarn getApplications
    """


def _parse_settings(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


@command.command()
@click.argument("address")
@click.argument("protocol")
@click.argument("method")
@click.argument("request", metavar="[JSON]", default="{}")
@click.option("--proto", type=_FILE, help="A .proto file or descriptor set with the service.")
@click.option(
    "-I", "import_paths", type=_FOLDER, multiple=True, help="Where --proto finds its imports."
)
@click.option(
    "--service",
    "service_name",
    type=click.Choice([*SERVICES]),
    help="Whose addresses, principal and tokens a protocol from --proto uses.",
)
@click.option(
    "--protocol-version",
    type=click.IntRange(0, 2**63 - 1),
    default=1,
    metavar="N",
    help="Usually 1, the default.",
)
@click.option(
    "-D",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="Override a Hadoop setting.",
)
@click.option("--keytab", type=_FILE, help="Log in with this, instead of the ticket cache.")
@click.option("--principal", metavar="NAME", help="Your own Kerberos name.")
@click.option("--server-principal", metavar="NAME", help="Use Kerberos, and expect this server.")
@click.option("--tls-ca", type=_FILE, help="Use TLS, and trust these certificates.")
@click.option("--tls-cert", type=_FILE, help="Your own certificate, if the server asks for one.")
@click.option("--tls-key", type=_FILE, help="Its key, if that is in a file of its own.")
@click.option("--tls-name", metavar="NAME", help="The server's name, if not that in ADDRESS.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=30,
    metavar="SECONDS",
    help="For the whole call, failover included; by default 30.",
)
@click.option("--json", is_flag=True, expose_value=False, help="The reply is always JSON.")
def call(
    address: str,
    protocol: str,
    method: str,
    request: str,
    proto: Path | None,
    import_paths: tuple[Path, ...],
    service_name: str | None,
    protocol_version: int,
    settings: dict[str, str],
    keytab: Path | None,
    principal: str | None,
    server_principal: str | None,
    tls_ca: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_name: str | None,
    timeout: float,
) -> None:
    """Call METHOD with JSON (or - for standard input), and print the reply.

    ADDRESS is HOST:PORT (several with commas fail over), unix:FILE, hdfs://NAMESERVICE, or
    `conf` for the servers in HADOOP_CONF_DIR, which also sets the security.

    PROTOCOL is yarn, hdfs, ha or tracker, or with --proto any protocol's name on the wire.

    Exit status 1 means that the call failed.

    \b
    Examples:
      ripstop rpc call conf yarn getApplications '{"application_states": ["RUNNING"]}'
      ripstop rpc call namenode:8020 hdfs getFileInfo '{"src": "/user"}'
      ripstop rpc call localhost:9000 example.Echo echo '{"text": "hi"}' --proto echo.proto
    """
    if (tls_cert or tls_name) and not tls_ca:
        raise click.UsageError("say whom to trust with --tls-ca FILE")
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    try:
        services = load_services(proto, import_paths) if proto else []
        chosen = find_method(protocol, method, services, version=protocol_version)
        text = sys.stdin.buffer.read() if request == "-" else request
        message = chosen.parse_request(text)
        conf = Configuration.load(settings)
        service = find_service(service_name, chosen.protocol.spec.name, address)
        location = target.locate(conf, service, address)
        login = KerberosLogin(principal, keytab) if principal or keytab else None
        credentials = target.authenticate(conf, service, location, login, server_principal)
        servers = [*location.addresses]
        # At a prompt, a lone server that is not there should be reported at once.
        retry = retry_policy(len(servers), wait_for_restart=False)
        proxy = rpc.get_proxy(
            chosen.protocol,
            servers,
            credentials=credentials,
            timeout=timeout,
            retry=retry,
            tls=target.tls_context(tls_ca, tls_cert, tls_key) if tls_ca else None,
            server_name=tls_name,
        )
    except (OSError, ValueError) as error:
        raise BadInput(_printable_lines(error)) from None

    try:
        with proxy:
            print_json(chosen.call(proxy, message))
    except rpc.RpcError as error:
        raise click.ClickException(_printable_lines(error)) from None


def _printable_lines(error: Exception) -> str:
    return "\n".join(map(printable, str(error).split("\n")))
