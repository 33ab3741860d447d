import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.support.peers import missing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked heavy")
    parser.addoption("--machines", action="store_true", help="also run every test in a guest")


def _wanted(item, option):
    if "machines" not in item.fixturenames:
        return option.all or not item.get_closest_marker("heavy")
    if option.machines:
        return True
    short = item.get_closest_marker("short")
    return option.all and short and (not short.args or item.callspec.params["debian"] in short.args)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[i for i in items if not _wanted(i, config.option)])
    items[:] = [item for item in items if _wanted(item, config.option)]
    for item in items:
        if "machines" in item.fixturenames:
            # Emulation is slow, and the first test may have to build the guests.
            item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture
def netns():
    """Runs the test, and what it starts, in a fresh network namespace with loopback up."""
    from ripstop.kernel.netns import NetNamespace

    try:
        namespace = NetNamespace.create()
    except OSError as error:
        missing(f"network namespaces ({error}); run ./dev test, or run as root")
    with namespace, namespace.entered():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        yield namespace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log broken text on purpose, which xdist could not send."""
    report = yield
    report.sections = [
        (name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections
    ]
    return report
