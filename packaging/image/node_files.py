"""node_files.py BASE LAYER PACKAGES LIBRARIES: lists what `install-node` copies to a node.

That is Python, what the CNI plugin, `restore-rules` and `cleanup` load, and the programs that they
may start. The image's own Python runs this.
"""

import hashlib
import importlib
import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

base, layer = Path(sys.argv[1]), Path(sys.argv[2])
packages, libraries = (Path(name).relative_to("/") for name in sys.argv[3:5])
sys.path += [str(base / packages), str(layer / packages)]
for command in ("main", "commands.restore_rules", "commands.cleanup"):
    importlib.import_module(f"ripstop.cli.{command}")
# An encrypted node loads this only as it restores its keys.
importlib.import_module("cryptography.hazmat.primitives.asymmetric.x25519")

python = Path(sys.executable)
loaded = {name.partition(".")[0] for name in sys.modules}
files = {python, Path(sysconfig.get_path("stdlib"))}
files.update(path for path in (base / packages).iterdir() if path.name.partition(".")[0] in loaded)
patterns = ("nft", "ipset", "ip*tables-nft*", "ip*tables-legacy*")
programs = sorted(path for pattern in patterns for path in (base / "usr/sbin").glob(pattern))
files.update([*programs, base / libraries / "xtables"])

[loader] = (base / libraries).glob("ld-linux-*.so.?")
for program in [python, *programs, *(path for folder in files for path in folder.rglob("*.so"))]:
    command = [loader, "--library-path", base / libraries, "--list", program]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    files.update(map(Path, re.findall(rf"({re.escape(str(base))}/\S+) \(0x", listing)))

digest = hashlib.sha256()
for top in [*sorted(files), layer]:
    for path in sorted([top, *top.rglob("*")]):
        digest.update(path.name.encode() + (path.read_bytes() if path.is_file() else b""))

listed = {
    "id": digest.hexdigest()[:12],
    "loader": str(loader.relative_to(base)),
    "python": str(python.relative_to(base)),
    "programs": [str(path.relative_to(base)) for path in programs],
    "packages": str(packages),
    "files": [*sorted(str(path.relative_to(base)) for path in files), str(packages / "ripstop")],
}
print(json.dumps(listed, indent=1))
