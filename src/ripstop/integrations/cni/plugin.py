"""`ripstop-cni`: hands the runtime's call to the agent, and prints the answer.

Importing `json` or `os` would double the time of a call, so only the rare paths import anything.
"""

import posix
import sys
from _json import make_scanner

from ripstop.agent.local.call import (
    DEFAULT_SOCKET,
    MAX_REQUEST,
    SOCKET_VARIABLE,
    AgentError,
    call,
)
from ripstop.integrations.cni.spec import (
    CONTAINER_VARIABLE,
    VARIABLES,
    VERSIONS,
    CniError,
    Code,
)


class _PlainJson:
    """The settings that the standard library's JSON scanner asks for."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def main() -> None:
    given = {name: value for name in VARIABLES if (value := posix.environ.get(name.encode()))}
    if "CNI_COMMAND" not in given:
        sys.exit(f"ripstop-cni is a CNI plugin ({', '.join(VERSIONS)}), which runtimes start")
    text = sys.stdin.buffer.read(MAX_REQUEST + 1)
    config = _peek(text)
    version = config.get("cniVersion")
    try:
        status, output = _perform(given, config, text)
    except CniError as error:
        status, output = 1, error.as_json(version)
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    posix._exit(status)


def _peek(text: bytes) -> dict[str, object]:
    """Empty if it is no JSON object. The agent says what is wrong with it."""
    try:
        config = make_scanner(_PlainJson)(text.decode().lstrip("\ufeff \t\r\n"), 0)[0]  # type: ignore[arg-type]
    except Exception:  # without `json` imported, the scanner's own errors have odd types
        return {}
    return config if isinstance(config, dict) else {}


def _perform(given: dict[str, bytes], config: dict[str, object], text: bytes) -> tuple[int, bytes]:
    command = given["CNI_COMMAND"]
    if command == b"VERSION":
        return 0, _versions(config.get("cniVersion"))
    if not config:
        raise CniError(Code.UNDECODABLE, "the network configuration is no JSON object, or too long")
    if command == b"ADD" and config.get("runtime") == "podman":
        given[CONTAINER_VARIABLE] = _podman_container(given, config)
    namespace = _open_namespace(given) if command in (b"ADD", b"CHECK") else None
    variables = (name.encode() + b"=" + value + b"\0" for name, value in given.items())
    path = config.get("socket") or posix.environ.get(SOCKET_VARIABLE.encode(), b"").decode()
    try:
        reply = call(
            str(path or DEFAULT_SOCKET), "cni", b"".join(variables) + b"\0" + text, namespace
        )
    except AgentError as error:
        code = Code.TRY_AGAIN if error.temporary else Code.REFUSED
        raise CniError(Code.NOT_AVAILABLE if command == b"STATUS" else code, str(error)) from None
    return int(reply[:1]), reply[1:]


def _versions(asked: object) -> bytes:
    listed = ", ".join(f'"{version}"' for version in VERSIONS)
    version = asked if asked in VERSIONS else VERSIONS[-1]
    return f'{{"cniVersion": "{version}", "supportedVersions": [{listed}]}}\n'.encode()


def _open_namespace(given: dict[str, bytes]) -> int:
    if not (path := given.get("CNI_NETNS")):
        raise CniError(Code.BAD_VARIABLE, "CNI_NETNS is not set")
    try:
        return posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK | posix.O_CLOEXEC)
    except OSError as error:
        name = path.decode(errors="replace")
        message = f"cannot open the network namespace {name} (CNI_NETNS): {error.strerror}"
        raise CniError(Code.UNKNOWN_CONTAINER, message) from None


def _podman_container(given: dict[str, bytes], config: dict[str, object]) -> bytes:
    """Read here and not in the agent, which need not see podman's files."""
    import json

    from ripstop.integrations.podman.container import identify
    from ripstop.integrations.podman.storage import PodmanError

    container_id = given.get("CNI_CONTAINERID", b"").decode(errors="replace")
    try:
        identity = identify(container_id, str(config.get("storage", "")))
    except PodmanError as error:
        raise CniError(Code.REFUSED, str(error)) from None
    return json.dumps(identity).encode()
