"""The guests' disks, cached by the content of what they are made from."""

import fcntl
import functools
import hashlib
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import CACHE, ROOT

DEBIANS = (12, 13)
RELEASED = "61f05bf"
"""The commit of 0.1.0, from which the tests upgrade."""
GUESTS = CACHE.resolve() / "guests"
SCRIPTS = ROOT / "tools" / "guests"
_IN_USE_SECONDS = 3600


@contextmanager
def locked(name):
    GUESTS.mkdir(parents=True, exist_ok=True)
    with (GUESTS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _digest(inputs):
    """A path counts by its content, and anything else by its text."""
    digest = hashlib.sha256()
    for item in inputs:
        if not isinstance(item, Path):
            digest.update(str(item).encode())
            continue
        for file in sorted(item.rglob("*")) if item.is_dir() else [item]:
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(bytes(file.relative_to(item)) + b"\0" + file.read_bytes())
    return digest.hexdigest()[:12]


def cached(kind, inputs, build, keep=3):
    """The folder that `build` filled from these inputs.

    Beyond `keep`, the least recently used ones go, unless another checkout may still be using them.
    """
    folder = GUESTS / kind / _digest(inputs)
    done = folder / "done"
    if not done.exists():
        with locked(kind):
            if not done.exists():
                print(f"guests: building {kind}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                build(folder)
                others = sorted(folder.parent.glob("*/done"), key=lambda f: -f.stat().st_mtime)
                for old in others[keep - 1 :]:
                    if old.stat().st_mtime < time.time() - _IN_USE_SECONDS:
                        old.unlink()
                        shutil.rmtree(old.parent)
                done.touch()
    done.touch()
    return folder


def _script(name, *arguments):
    return lambda folder: subprocess.run(
        ["bash", SCRIPTS / name, *map(str, arguments), folder], check=True
    )


def _downloading(build):
    def explained(folder):
        try:
            build(folder)
        except subprocess.CalledProcessError as error:
            error.add_note("Tests have no network. First run: python -m tests.support.guests")
            raise

    return explained


@functools.cache
def root(debian):
    def build(folder):
        _script("root.sh", debian)(folder / "root")

    return cached(f"root-{debian}", [SCRIPTS / "root.sh"], _downloading(build)) / "root"


@functools.cache
def system(debian):
    """Holds `disk.img`, `kernel` and `initrd`."""
    inputs = [root(debian).parent.name, SCRIPTS / "disk.sh", SCRIPTS / "daemon.py"]
    return cached(f"system-{debian}", inputs, _script("disk.sh", root(debian)))


def _project(checkout):
    return tomllib.loads((checkout / "pyproject.toml").read_text())["project"]


def wheels(debian, checkout=ROOT):
    """What the installer needs in place of a package index."""
    needs = [_project(checkout)[key] for key in ("dependencies", "optional-dependencies")]
    inputs = [root(debian).parent.name, needs, checkout / "requirements.lock"]
    build = _downloading(_script("wheels.sh", root(debian), checkout))
    return cached(f"wheels-{debian}", [*inputs, SCRIPTS / "wheels.sh"], build) / "changes/wheels"


@functools.cache
def release(debian, checkout=ROOT):
    """A disk with what the checkout's installer installs. A change of code alone runs no pip."""
    index = wheels(debian, checkout)
    installed = cached(
        f"installed-{debian}",
        [str(index), _project(checkout), checkout / "packaging", SCRIPTS / "installed.sh"],
        _script("installed.sh", root(debian), checkout, index),
    )
    folder = cached(
        f"release-{debian}",
        [installed.name, checkout / "src", checkout / "examples/shop", SCRIPTS / "release.sh"],
        _script("release.sh", root(debian), installed, checkout),
    )
    return folder / "disk.img"


def package(debian):
    """The checkout's Debian package."""
    index = wheels(debian)
    inputs = [str(index), _project(ROOT), ROOT / "packaging", ROOT / "src", SCRIPTS / "package.sh"]
    build = _script("package.sh", root(debian), ROOT, index)
    return cached(f"package-{debian}", inputs, build) / "ripstop.deb"


def checkout_of(commit):
    def build(folder):
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)

    return cached("checkout", [commit], build)
