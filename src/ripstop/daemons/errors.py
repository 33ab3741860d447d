"""How a daemon refuses to start."""

from importlib.util import find_spec

from ripstop.plumbing.extras import missing_extra


class DaemonError(Exception):
    """Ends the process with its message, and no trace."""


def require_extra(extra: str, package: str, feature: str) -> None:
    if find_spec(package) is None:
        raise DaemonError(missing_extra(feature, package, extra))
