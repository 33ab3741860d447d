"""How talking to Kubernetes fails."""

from importlib.util import find_spec

from ripstop.plumbing.extras import missing_extra


class KubernetesError(Exception):
    """`status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def require_extra() -> None:
    for package in ("lightkube", "httpx2", "msgspec"):
        if find_spec(package) is None:
            raise KubernetesError(missing_extra("Kubernetes", package, "kubernetes"))
