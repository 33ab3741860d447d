"""The objects that a controller keeps in its own namespace. It writes to no other."""

from base64 import b64decode, b64encode
from collections.abc import Collection
from http import HTTPStatus
from urllib.parse import quote

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import Json, Resource

SECRETS = Resource("Secret", "v1", "secrets")
CONFIG_MAPS = Resource("ConfigMap", "v1", "configmaps")
LEASES = Resource("Lease", "coordination.k8s.io/v1", "leases")

_LABELS = {"app.kubernetes.io/managed-by": "ripstop"}
_SECRET_TYPE = "ripstop/store"


class Objects:
    """Of one kind. Every failure is a `KubernetesError`."""

    def __init__(self, api: Api, resource: Resource, namespace: str) -> None:
        self._api = api
        self._resource = resource
        self._path = resource.path_in(namespace)

    async def get(self, name: str) -> Json | None:
        try:
            return await self._api.request("GET", self._resource, f"{self._path}/{name}")
        except KubernetesError as error:
            # A proxy or a starting server may give a 404 too, but does not name the object.
            if error.status == HTTPStatus.NOT_FOUND and error.subject == name:
                return None
            raise

    async def put(self, name: str, fields: Json, version: str = "") -> str | None:
        """The new resourceVersion, or None if it is not at that one. With none, it creates."""
        metadata = {"name": name, "labels": _LABELS, "resourceVersion": version}
        header = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        body = {**header, "metadata": metadata, **fields}
        method, path = ("PUT", f"{self._path}/{name}") if version else ("POST", self._path)
        try:
            return version_of(await self._api.request(method, self._resource, path, body))
        except KubernetesError as error:
            is_other = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
            if is_other and error.subject == name:
                return None
            raise

    async def delete(self, name: str, *, at_once: bool = False) -> None:
        body = {"gracePeriodSeconds": 0} if at_once else None
        await self._api.request("DELETE", self._resource, f"{self._path}/{name}", body)

    async def metadata(self, selector: str = "") -> list[Json]:
        path = f"{self._path}?labelSelector={quote(selector)}" if selector else self._path
        found = await self._api.request("GET", self._resource, path, only_metadata=True)
        return [item["metadata"] for item in found["items"] or ()]


def version_of(item: Json | None) -> str:
    return str(item["metadata"]["resourceVersion"]) if item else ""


class StoreSecrets:
    """What the store in Secrets needs. It owns its `Api`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._objects = Objects(api, SECRETS, namespace)

    async def read(self, name: str) -> tuple[bytes, str] | None:
        if (secret := await self._objects.get(name)) is None:
            return None
        return b64decode(secret.get("data", {}).get("value", "")), version_of(secret)

    async def write(self, name: str, value: bytes, version: str = "") -> str | None:
        fields = {"type": _SECRET_TYPE, "data": {"value": b64encode(value).decode()}}
        return await self._objects.put(name, fields, version)

    async def delete(self, name: str) -> None:
        await self._objects.delete(name)

    async def names(self) -> Collection[str]:
        return [each["name"] for each in await self._objects.metadata()]

    async def close(self) -> None:
        await self._api.close()
