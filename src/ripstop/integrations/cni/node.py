"""What the image puts on a Kubernetes node, which need not have Python.

The runtime starts the plugin outside any container, and at boot the rules must be back before
there is one. So the node gets a copy of the image's Python and of Ripstop.
"""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ripstop.agent.control_plane import NODE_HOME
from ripstop.agent.local.call import DEFAULT_SOCKET
from ripstop.integrations.cni import install
from ripstop.plumbing.files import replace_file

UNIT = "ripstop-node-rules.service"

_SHARE = Path("/usr/share/ripstop")
_UNITS = Path("/etc/systemd/system")
_WANTED = _UNITS / "multi-user.target.wants" / UNIT
_SYSTEMD_RUNS = Path("/run/systemd/system")
# A call of the plugin may still be running from the copy before.
_KEPT_COPIES = 2


class NodeInstaller:
    """`root` is where the node's files are mounted. Every method may raise OSError."""

    def __init__(self, root: Path) -> None:
        self._root = root
        try:
            self._listed = json.loads((_SHARE / "node.json").read_bytes())
        except FileNotFoundError:
            raise OSError(
                "this is not Ripstop's image; on a host, run `ripstop install cni`"
            ) from None
        self._copy = NODE_HOME / self._listed["id"]
        self._network = self._at(install.containerd_folders(root)[0] / install.NETWORK_FILE)

    def require_no_other_network(self) -> None:
        """Raises NetworkClash. An agent would cut off the pods of a Calico that is still there."""
        install.require_own_name(self._network, install.NETWORK)
        install.require_first(self._network)

    def install(self) -> Iterator[str]:
        """The network comes last, since the node takes pods as soon as it has one."""
        self._copy_files()
        for program in map(Path, self._listed["programs"]):
            self._write_script(NODE_HOME / program.name, self._copy / program)
        yield self._write_launcher(NODE_HOME / "ripstop", "ripstop.cli.main")
        if self._at(_SYSTEMD_RUNS).is_dir():
            replace_file(self._at(_UNITS / UNIT), (_SHARE / UNIT).read_bytes(), 0o644)
            self._at(_WANTED).parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                self._at(_WANTED).symlink_to(_UNITS / UNIT)
            yield f"wrote {_UNITS / UNIT}"
        else:
            yield f"this node has no systemd; run `{NODE_HOME}/ripstop restore-rules` at its boot"
        folders = install.bin_dirs(self._root)
        for folder in folders:
            yield self._write_launcher(folder / install.PLUGIN, "ripstop.integrations.cni.plugin")
        settings = {"socket": DEFAULT_SOCKET, "runtime": "kubernetes"}
        chained = install.standard_plugins(self._at(folders[0]))
        install.write_network(self._network, install.NETWORK, settings, *chained)
        yield f"wrote /{self._network.relative_to(self._root)}"
        copies = [each for each in self._at(NODE_HOME).iterdir() if each.is_dir()]
        for old in sorted(copies, key=lambda each: each.stat().st_mtime)[:-_KEPT_COPIES]:
            if old != self._at(self._copy):
                shutil.rmtree(old)

    def _at(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _copy_files(self) -> None:
        copy, draft = self._at(self._copy), self._at(NODE_HOME / "draft")
        if not copy.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            _run("cp", "--recursive", "--dereference", "--parents", *self._listed["files"], draft)
            _run("sync", "--file-system", draft)
            draft.rename(copy)
        copy.touch()

    def _write_launcher(self, path: Path, module: str) -> str:
        python, packages = (self._copy / self._listed[name] for name in ("python", "packages"))
        code = f"import sys; sys.path.append({str(packages)!r}); from {module} import main; main()"
        self._write_script(path, python, "-IS", "-c", code)
        return f"wrote {path}"

    def _write_script(self, path: Path, *command: str | Path) -> None:
        """It runs a program of the copy with the copy's libraries. The node's `nft` comes first."""
        loader = self._copy / self._listed["loader"]
        words = shlex.join(map(str, (loader, "--library-path", loader.parent, *command)))
        extensions = (
            f"export XTABLES_LIBDIR={loader.parent}/xtables\n" if "tables" in path.name else ""
        )
        text = (
            f"#!/bin/sh\n# Written by `ripstop install-node`.\n{extensions}"
            f'export PATH="$PATH:{NODE_HOME}"\nexec {words} "$@"\n'
        )
        self._at(path).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._at(path), text.encode(), 0o755)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, cwd="/", capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(done.stderr.partition("\n")[0])


def uninstall_node() -> Iterator[str]:
    """If this process runs from a node's copy. Import nothing afterwards. Raises OSError."""
    if not Path(sys.executable).is_relative_to(NODE_HOME):
        return
    network = install.containerd_folders()[0] / install.NETWORK_FILE
    plugins = (folder / install.PLUGIN for folder in install.bin_dirs())
    for file in (network, *plugins, _WANTED, _UNITS / UNIT):
        with suppress(FileNotFoundError):
            file.unlink()
            yield f"the file {file}"
    shutil.rmtree(NODE_HOME)
    yield f"the folder {NODE_HOME}"
