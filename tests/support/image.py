"""The container image, as `./dev image` builds it. Running this does the part that downloads."""

import functools
import shutil
import subprocess
import tomllib

from ripstop import __version__
from tests.support.guests.images import cached
from tests.support.peers import ROOT, missing

SCRIPTS = ROOT / "packaging/image"
NEXT_VERSION = f"{__version__}.post1"
_SOURCES = ("src", "packaging", "deploy/kubernetes", "examples/shop")


def _base(build):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [project[key] for key in ("dependencies", "optional-dependencies")]
    inputs = [needs, ROOT / "requirements.lock", SCRIPTS / "base.sh", SCRIPTS / "layout.sh"]
    return cached("image-base", inputs, build)


def _built_base():
    return _base(lambda _: missing("the image's base; run python -m tests.support.image"))


def _build(checkout, folder):
    script = checkout / "packaging/image/build.sh"
    subprocess.run(["bash", script, _built_base(), "localhost/ripstop", folder], check=True)


@functools.cache
def built():
    """Holds `ripstop-image.tar` and `ripstop.yaml`."""
    inputs = [_built_base().name, *(ROOT / each for each in _SOURCES)]
    return cached("image", inputs, functools.partial(_build, ROOT))


@functools.cache
def built_next():
    """The same, from a copy of the checkout whose version is NEXT_VERSION."""

    def build(folder):
        copy = folder / "checkout"
        for each in _SOURCES:
            shutil.copytree(ROOT / each, copy / each, ignore=shutil.ignore_patterns("__pycache__"))
        for each in (".venv", "pyproject.toml", "README.md", "LICENSE"):
            (copy / each).symlink_to(ROOT / each)
        file = copy / "src/ripstop/__init__.py"
        file.write_text(file.read_text().replace(__version__, NEXT_VERSION))
        _build(copy, folder)
        shutil.rmtree(copy)

    return cached("next-image", [built().name], build)


if __name__ == "__main__":
    _base(lambda folder: subprocess.run(["bash", SCRIPTS / "base.sh", folder], check=True))
