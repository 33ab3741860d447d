"""The container image, as `./dev image` builds it. Running this does the part that downloads."""

import functools
import subprocess
import tomllib

from tests.support.guests.images import cached
from tests.support.peers import ROOT, missing

SCRIPTS = ROOT / "packaging/image"


def _base(build):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [project[key] for key in ("dependencies", "optional-dependencies")]
    inputs = [needs, ROOT / "requirements.lock", SCRIPTS / "base.sh", SCRIPTS / "layout.sh"]
    return cached("image-base", inputs, build)


@functools.cache
def built():
    """Holds `ripstop-image.tar` and `ripstop.yaml`."""
    base = _base(lambda _: missing("the image's base; run python -m tests.support.image"))

    def build(folder):
        command = ["bash", SCRIPTS / "build.sh", base, "localhost/ripstop", folder]
        subprocess.run(command, check=True)

    sources = ("src", "packaging", "deploy/kubernetes", "examples/shop")
    return cached("image", [base.name, *(ROOT / each for each in sources)], build)


if __name__ == "__main__":
    _base(lambda folder: subprocess.run(["bash", SCRIPTS / "base.sh", folder], check=True))
