"""Asks the API server which node a token is from, and whether a node still exists."""

from http import HTTPStatus

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import NODES, Resource
from ripstop.protocols.errors import Refused

AUDIENCE = "ripstop"
"""A token for this audience is of no use at the API server, nor one for that here."""
AGENT_ACCOUNT = "ripstop-agent"

_REVIEWS = Resource("TokenReview", "authentication.k8s.io/v1", "tokenreviews")
_NODE_NAME = "authentication.kubernetes.io/node-name"


class NodeDirectory:
    """A kubelet gets tokens only for its own pods, and the API server names its node in them."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._account = f"system:serviceaccount:{namespace}:{AGENT_ACCOUNT}"

    async def identify(self, token: str) -> str:
        review = {"spec": {"token": token, "audiences": [AUDIENCE]}}
        try:
            status = (await self._api.request("POST", _REVIEWS, _REVIEWS.path, review))["status"]
        except KubernetesError as error:
            if error.status == HTTPStatus.FORBIDDEN:  # Waiting would not help.
                raise Refused(f"the controller cannot have the token checked: {error}") from error
            raise
        if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
            raise Refused(
                "the API server does not accept the token; it must be of a pod that exists, and "
                f"for the audience {AUDIENCE}"
            )
        if status["user"]["username"] != self._account:
            raise Refused(f"the token is not of {self._account}")
        names = status["user"].get("extra", {}).get(_NODE_NAME)
        if not names:
            raise Refused(
                "the token names no node; it must be a pod's, on Kubernetes 1.30 or later"
            )
        if not await self.exists(names[0]):
            raise Refused(f"Kubernetes has no Node {names[0]}")
        return str(names[0])

    async def exists(self, name: str) -> bool:
        return bool(await self._api.find(NODES, name))
