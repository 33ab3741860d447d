"""Calls to the API server: paged lists, watches, and single requests."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from http import HTTPStatus
from typing import Any, NamedTuple, Self

import httpx2
from lightkube import ConfigError

from ripstop import __version__
from ripstop.integrations.kubernetes.access import Access
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import DEFINITIONS, Json, Resource

PAGE_SIZE = 500
WATCH_SECONDS = 60

_TIMEOUT_SECONDS = 20
_JSON = "application/json"
_ONLY_METADATA = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_JSON}"
_NO_USABLE_ANSWER = (httpx2.HTTPError, ConfigError, OSError, ValueError, LookupError, TypeError)


class Page(NamedTuple):
    position: int
    """The resourceVersion at which the whole list stands."""
    items: list[Json]
    defined: bool = True
    """False for a custom resource whose definition is not installed."""


class Event(NamedTuple):
    type: str
    position: int
    item: Json


class Api:
    """Every failure is a `KubernetesError`."""

    def __init__(self, access: Access) -> None:
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # else it logs each request
        self._access = access
        self._accepted = self._refused = False
        self._logging_in = asyncio.Lock()
        url = httpx2.URL(access.server)
        self.port = url.port or 443
        self._http = httpx2.AsyncClient(
            base_url=url,
            verify=access.tls,
            headers={"User-Agent": f"ripstop/{__version__}"},
            timeout=httpx2.Timeout(_TIMEOUT_SECONDS, read=WATCH_SECONDS + _TIMEOUT_SECONDS),
            # As with kubectl, the environment's proxy is not for loopback.
            trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def pages(self, resource: Resource) -> AsyncIterator[Page]:
        """The newest state. It is whole only if the iteration ends without an error."""
        # A 404 would not do as proof of absence: a proxy or a starting server may give one too.
        if resource.custom and not (definition := await self.definition(resource)).items:
            yield definition._replace(defined=False)
            return
        async for page in self._pages(resource, _JSON):
            yield page

    def metadata_pages(self, resource: Resource) -> AsyncIterator[Page]:
        return self._pages(resource, _ONLY_METADATA)

    async def definition(self, resource: Resource) -> Page:
        """Its one item is the resource's CustomResourceDefinition, if there is one."""
        return (await self._page(DEFINITIONS, _ONLY_METADATA, _named(resource)))[0]

    async def whole_definition(self, resource: Resource) -> Json | None:
        """With its schema."""
        return next(iter((await self._page(DEFINITIONS, _JSON, _named(resource)))[0].items), None)

    async def config_map(self, namespace: str, name: str) -> dict[str, str]:
        """Its data; empty if there is none."""
        found = await self.find(Resource("ConfigMap", "v1", "configmaps"), name, namespace)
        return (found and found.get("data")) or {}

    async def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        """By a list, which needs no other right than a watch does."""
        path = resource.path_in(namespace) if namespace else resource.path
        query = {"fieldSelector": f"metadata.name={name}"}
        async with self._call("GET", resource, path, params=query) as response:
            return next(iter(json.loads(await response.aread())["items"] or ()), None)

    async def request(
        self,
        method: str,
        resource: Resource,
        path: str,
        body: Json | None = None,
        *,
        only_metadata: bool = False,
    ) -> Json:
        accept = _ONLY_METADATA if only_metadata else _JSON
        options = {"json": body, "timeout": _TIMEOUT_SECONDS}
        async with self._call(method, resource, path, accept, **options) as response:
            return dict(json.loads(await response.aread()))

    def watch(self, resource: Resource, after: int) -> AsyncGenerator[Event]:
        """It ends after a while, and can then be resumed. Status 410 means: list again."""
        return self._watch(resource, after, {})

    def watch_definition(self, resource: Resource, after: int) -> AsyncGenerator[Event]:
        return self._watch(DEFINITIONS, after, _named(resource))

    async def _pages(self, resource: Resource, accept: str) -> AsyncIterator[Page]:
        query = {"limit": str(PAGE_SIZE)}
        while True:
            page, query["continue"] = await self._page(resource, accept, query)
            yield page
            if not query["continue"]:
                return

    async def _page(
        self, resource: Resource, accept: str, query: dict[str, str]
    ) -> tuple[Page, str]:
        async with self._call("GET", resource, resource.path, accept, params=query) as response:
            body = json.loads(await response.aread())
            page = Page(int(body["metadata"]["resourceVersion"]), body["items"] or [])
            return page, body["metadata"].get("continue", "")

    async def _watch(
        self, resource: Resource, after: int, query: dict[str, str]
    ) -> AsyncGenerator[Event]:
        query = query | {
            "watch": "true",
            "resourceVersion": str(after),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async with self._call("GET", resource, resource.path, params=query) as response:
            rest = b""
            # Split as bytes: as text, characters within an annotation would end a line too.
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    item = event["object"]
                    if event["type"] == "ERROR":
                        raise KubernetesError(item["message"], item["code"])
                    yield Event(event["type"], int(item["metadata"]["resourceVersion"]), item)

    @asynccontextmanager
    async def _call(
        self, method: str, resource: Resource, path: str, accept: str = _JSON, **options: Any
    ) -> AsyncIterator[httpx2.Response]:
        server = self._access.server
        request = self._http.build_request(method, path, headers={"Accept": accept}, **options)
        try:
            async with aclosing(await self._send(request)) as response:
                if not response.is_success:
                    await response.aread()
                    raise _refusal(server, method, resource, response)
                yield response
        except KubernetesError:
            raise
        except _NO_USABLE_ANSWER as error:
            reason = str(error) or type(error).__name__
            raise KubernetesError(f"no usable answer from {server}: {reason}") from error

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        # One at a time until credentials work, or each would start a login plugin of its own.
        async with nullcontext() if self._accepted else self._logging_in:
            if self._refused:
                self._access.refresh()
            response = await self._http.send(request, auth=self._access.auth, stream=True)
            self._refused = response.status_code == HTTPStatus.UNAUTHORIZED
            self._accepted = not self._refused
        return response


def _named(resource: Resource) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={resource.name}"}


def _refusal(
    server: str, method: str, resource: Resource, response: httpx2.Response
) -> KubernetesError:
    status, subject, reason = response.status_code, "", ""
    with suppress(ValueError, LookupError, TypeError):
        reason = f" ({response.json()['message']})"
        subject = response.json()["details"]["name"]
    if status == HTTPStatus.UNAUTHORIZED:
        message = "does not accept the credentials; renew the token or certificate"
    elif status == HTTPStatus.FORBIDDEN and (method != "GET" or subject):
        message = f"forbids using {resource.name}{reason}; grant the rights in ripstop.yaml"
    elif status == HTTPStatus.FORBIDDEN:
        message = f"forbids reading {resource.name}; grant the rights in rbac.yaml"
    elif status == HTTPStatus.NOT_FOUND:
        message = f"does not serve {resource.plural} in {resource.api_version}"
    else:
        message = f"answers {status} {response.reason_phrase} for {resource.name}"
    return KubernetesError(f"{server} {message}", status, subject)
