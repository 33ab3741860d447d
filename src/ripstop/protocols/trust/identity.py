"""Roles and names, and how a certificate states them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

# Every controller's certificate has this name, so it holds under any address or load balancer.
CONTROLLER_NAME = "controller.ripstop.internal"

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_URI = re.compile(rf"ripstop:(admin|reader|node):({NAME.pattern})(?::([0-9]{{1,20}}-[0-9a-f]+))?")


class Role(StrEnum):
    ADMIN = "admin"
    READER = "reader"
    NODE = "node"


@dataclass(frozen=True)
class Principal:
    role: Role
    name: str

    def __str__(self) -> str:
        return f"{self.role} {self.name}"


@dataclass(frozen=True)
class Identity:
    principal: Principal
    grant: str = ""
    """Ties the certificate to a record in the store. Empty if Ripstop did not issue it."""

    @property
    def uri(self) -> str:
        parts = ("ripstop", self.principal.role, self.principal.name, self.grant)
        return ":".join(filter(None, parts))

    @classmethod
    def of(cls, certificate: Mapping[str, Any]) -> "Identity | None":
        """From `ssl`'s decoded form. None unless it states exactly one."""
        uris = [value for kind, value in certificate.get("subjectAltName", ()) if kind == "URI"]
        ours = [uri for uri in uris if uri.startswith("ripstop:")]
        found = _URI.fullmatch(ours[0]) if len(ours) == 1 else None
        return found and cls(Principal(Role(found[1]), found[2]), found[3] or "")
