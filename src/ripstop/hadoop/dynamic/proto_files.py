"""Reading a user's protobuf services, from ``.proto`` files or compiled descriptor sets."""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

_MAX_ERROR_LINES = 10


def load_services(path: Path, import_paths: Sequence[Path] = ()) -> list[ServiceDescriptor]:
    """The services in a file and in what it imports. Raises ValueError for a bad file."""
    data = _compile(path, import_paths) if path.suffix.lower() == ".proto" else path.read_bytes()
    # A pool of their own, since the names may clash with those that this process has loaded.
    pool = DescriptorPool()
    services: list[ServiceDescriptor] = []
    try:
        for file in FileDescriptorSet.FromString(data).file:
            services += pool.AddSerializedFile(file.SerializeToString()).services_by_name.values()
    except (DecodeError, TypeError) as error:
        raise ValueError(
            f"{path} is not named *.proto, and is not the output of "
            f"protoc --include_imports --descriptor_set_out either ({error})"
        ) from None
    if not services:
        raise ValueError(f"{path} declares no service; add one with the methods to call")
    return services


def _compile(path: Path, import_paths: Sequence[Path]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        command = [
            *_protoc(),
            *(f"--proto_path={root.resolve()}" for root in (*import_paths, path.parent)),
            "--include_imports",
            f"--descriptor_set_out={output}",
            str(path.parent.resolve() / path.name),
        ]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise ValueError(_explain(path, result.stderr))
        return output.read_bytes()


def _explain(path: Path, errors: str) -> str:
    """After a missing import, protoc also reports every type that the import would have defined."""
    if missing := dict.fromkeys(re.findall(r"^(.+): File not found\.$", errors, re.MULTILINE)):
        return (
            f"{path} imports {', '.join(missing)}, which cannot be found; "
            "name each folder that holds its imports with -I FOLDER"
        )
    lines = errors.strip().splitlines()
    if len(lines) > _MAX_ERROR_LINES:
        lines[_MAX_ERROR_LINES:] = [f"and {len(lines) - _MAX_ERROR_LINES} more lines"]
    return "\n".join([f"{path} does not compile:", *lines])


def _protoc() -> list[str]:
    if importlib.util.find_spec("grpc_tools"):
        # -P keeps the working directory, which holds the user's files, off the module path.
        return [sys.executable, "-P", "-m", "grpc_tools.protoc"]
    if program := shutil.which("protoc"):
        return [program]
    raise ValueError(
        "reading a .proto file needs protoc; in Ripstop's source folder, "
        'run: pip install ".[proto]"'
    )
