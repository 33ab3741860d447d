"""A container's command, environment, files and tokens, as a NodeManager takes them."""

from __future__ import annotations

import base64
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ripstop.hadoop.yarn import launch_pb2 as pb
from ripstop.hadoop.yarn.records import Resource

if TYPE_CHECKING:
    from ripstop.rpc.security import Token

Command = str | Sequence[str | os.PathLike[str]]
"""A script for bash, or a program and its arguments."""

DEFAULT_RESOURCE = Resource(1024, 1)

_FILES_VARIABLE = "RIPSTOP_YARN_FILES"
# YARN quotes the end of a file called stderr when it explains a failure.
_REDIRECT = "exec >'<LOG_DIR>/stdout' 2>'<LOG_DIR>/stderr'; "
# Each file is a link into a folder of its own, where Python would look for a script's modules.
_FIND_MODULES = 'export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"; '


def check_resource(resource: Resource) -> None:
    if not isinstance(resource, Resource) or min(resource.memory_mb, resource.vcores) < 0:
        raise ValueError(f"{resource!r} is not a size such as Resource(memory_mb=1024, vcores=1)")


def launch_context(command: Command, env: Mapping[str, str]) -> pb.ContainerLaunchContext:
    if not (command.strip() if isinstance(command, str) else command):
        raise ValueError("the command is empty")
    if not isinstance(command, str):
        command = "exec " + shlex.join(os.fspath(word) for word in command)
    preamble = _REDIRECT + ("" if "PYTHONPATH" in env else _literal(_FIND_MODULES, "the preamble"))
    context = pb.ContainerLaunchContext(command=[preamble + _literal(command, "the command")])
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name!r} cannot name a variable; use letters, digits and _")
        context.environment.add(key=name, value=_literal(value, f"the value of {name}"))
    return context


def add_files_and_tokens(
    context: pb.ContainerLaunchContext, files: Iterable[pb.NamedResource], tokens: Sequence[Token]
) -> None:
    from ripstop.rpc.security.tokens import format_token_file

    context.local_resources.extend(files)
    if tokens:
        context.tokens = format_token_file(tokens)


def pass_on_files(context: pb.ContainerLaunchContext) -> None:
    """YARN does not tell a master where its files came from, so a variable does."""
    files = pb.ContainerLaunchContext(local_resources=context.local_resources)
    value = base64.b64encode(files.SerializeToString()).decode()
    context.environment.add(key=_FILES_VARIABLE, value=value)


def inherited_files() -> list[pb.NamedResource]:
    value = base64.b64decode(os.environ.get(_FILES_VARIABLE, ""))
    return list(pb.ContainerLaunchContext.FromString(value).local_resources)


def _literal(text: str, what: str) -> str:
    """YARN replaces ``{{``, ``}}`` and ``<NAME>``, and puts the rest in double quotes as it is."""
    if not isinstance(text, str) or "\0" in text:
        raise ValueError(f"{what} must be text with no NUL, which {text!r} is not")
    escaped = re.sub(r'["$`\\]', r"\\\g<0>", text)
    return re.sub(r"\{(?=\{)|\}(?=\})|<(?=[A-Z])", r'\g<0>""', escaped)
