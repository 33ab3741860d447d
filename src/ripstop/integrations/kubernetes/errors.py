"""How talking to Kubernetes fails."""

from importlib.util import find_spec

from ripstop.plumbing.extras import missing_extra


class KubernetesError(OSError):
    """`status` is the HTTP status, or 0 if there was no answer.

    `subject` is the object that the API server itself says the refusal is about.
    """

    def __init__(self, message: str, status: int = 0, subject: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.subject = subject


def require_extra() -> None:
    for package in ("lightkube", "httpx2"):
        if find_spec(package) is None:
            raise KubernetesError(missing_extra("Kubernetes", package, "kubernetes"))
