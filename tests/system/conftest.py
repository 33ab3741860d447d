import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from ripstop.lab.cluster import Lab
from ripstop.lab.plan import plan_lab


@pytest.fixture
def open_lab(netns):
    """`with open_lab(documents, "--backend=iptables") as lab`. A failure shows the logs."""

    @contextmanager
    def opened(documents, *agent_options, hosts=2):
        # Not pytest's own folder: its path can be too long for a socket's.
        with (
            tempfile.TemporaryDirectory() as folder,
            Lab(plan_lab(documents, hosts), Path(folder), agent_options) as lab,
        ):
            try:
                yield lab
            except BaseException:
                for daemon in (lab.controller, *lab.agents.values()):
                    print(f"{daemon.name}:\n{daemon.log_tail()}")
                raise

    return opened
