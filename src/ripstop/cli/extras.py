"""Saying which optional part is not installed."""

from importlib.util import find_spec

from ripstop.cli.output import BadInput
from ripstop.plumbing.extras import missing_extra


def require_extra(extra: str, package: str, feature: str) -> None:
    if find_spec(package) is None:
        raise BadInput(missing_extra(feature, package, extra))
