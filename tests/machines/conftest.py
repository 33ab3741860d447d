import os

import pytest

from tests.support.guests import images
from tests.support.guests.guest import Machines
from tests.support.peers import missing, program


@pytest.fixture(params=images.DEBIANS, ids="debian{}".format)
def debian(request):
    return request.param


@pytest.fixture
def machines(debian, netns, tmp_path):
    """Starts guests. The test itself runs in the network namespace that they are joined to."""
    if os.geteuid():
        missing("root, to build and join the guests")
    program("qemu-system-x86_64")
    program("mmdebstrap")
    with images.locked("running"), Machines(debian, tmp_path) as machines:
        yield machines


@pytest.fixture
def guest(machines):
    """A guest on which this checkout is installed, and nothing has been started."""
    return machines.start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "machines" in item.funcargs:
        for guest in item.funcargs["machines"].guests:
            try:
                log = guest.run("journalctl -n 60 -o short-monotonic", timeout=30).stdout
            except (AssertionError, OSError):
                log = guest.qemu.console_text()[-3000:]
            report.sections.append((f"the log of {guest.name}", log))
    return report
