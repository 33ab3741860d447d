"""Putting an application's files where NodeManagers can fetch them, with a token to do so."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import NAME_NODE
from ripstop.hadoop.errors import ConfigurationError, HdfsError
from ripstop.hadoop.hdfs.client import HdfsClient
from ripstop.hadoop.hdfs.contents import open_hdfs
from ripstop.hadoop.yarn import launch_pb2 as pb
from ripstop.hadoop.yarn.records import ApplicationId

if TYPE_CHECKING:
    from hdfs_native import Client

    from ripstop.rpc.security import KerberosLogin, Token

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
Files = Source | Iterable[Source] | Mapping[str, Source]

FOLDER = ".ripstop/staging"
"""In the user's home in HDFS, with a folder in it for each application."""

_ARCHIVE = re.compile(r"\.(zip|jar|tar|tgz|tar\.gz)$", re.IGNORECASE)
# YARN's launch script has the names in double quotes, and its own files beside them.
_UNUSABLE_NAME = re.compile(
    r'.*[/:"$`\\\x00-\x1f].*|\.{0,2}|tmp|container_tokens|launch_container\.sh', re.DOTALL
)


@dataclass(frozen=True)
class Shipment:
    name: str
    source: Path | str
    """A local file, or the URI of one that is in HDFS already."""
    archive_suffix: str = ""

    @property
    def is_local(self) -> bool:
        return isinstance(self.source, Path)


def plan_shipments(files: Files, archives: Files) -> list[Shipment]:
    """Checks all that can be checked without the cluster."""
    shipments: dict[str, Shipment] = {}
    for listed, unpack in (files, False), (archives, True):
        for name, source in _named(listed):
            shipment = _plan(name, source, unpack)
            if _UNUSABLE_NAME.fullmatch(shipment.name):
                raise ValueError(
                    f"{shipment.name!r} cannot name a file in a container; "
                    f"give it another name, as in {{'data': {source!r}}}"
                )
            if (other := shipments.setdefault(shipment.name, shipment)) != shipment:
                raise ValueError(
                    f"{other.source} and {source} would both be called {shipment.name}; "
                    "give a dictionary from names to files"
                )
    return list(shipments.values())


def _named(files: Files) -> list[tuple[str | None, str]]:
    if isinstance(files, Mapping):
        return [(name, os.fspath(source)) for name, source in files.items()]
    listed = [files] if isinstance(files, str | os.PathLike) else files
    return [(None, os.fspath(source)) for source in listed]


def _plan(name: str | None, source: str, unpack: bool) -> Shipment:
    found = _ARCHIVE.search(source) if unpack else None
    if unpack and not found:
        raise ValueError(
            f"{source} is not a .zip, .jar, .tar, .tgz or .tar.gz, so list it in files"
        )
    suffix = found[0] if found else ""
    name = Path(source).name.removesuffix(suffix) if name is None else name
    if source.startswith("hdfs://"):
        return Shipment(name, source, suffix)
    path = Path(source).absolute()
    if path.is_dir():
        raise ValueError(f"{source} is a directory; pack it, and list that in archives")
    path.open("rb").close()
    return Shipment(name, path, suffix)


class Staging:
    """For one application. Every method blocks."""

    def __init__(self, conf: Configuration, login: KerberosLogin | None) -> None:
        self._conf = conf
        self._login = login
        self._uploading = threading.Lock()
        self._abandoned = threading.Event()

    def ship(
        self,
        application: ApplicationId,
        shipments: Iterable[Shipment],
        has_ended: Callable[[ApplicationId], bool],
    ) -> list[pb.NamedResource]:
        """Also removes the files of earlier applications that nobody waited for."""
        sources = {each: each.source for each in shipments}
        if local := [each for each in sources if each.is_local]:
            with self._uploading, self._open("ship local files") as hdfs:
                root = self._root()
                self._check_wanted()
                hdfs.mkdirs(f"{root}/{application}", 0o700, create_parent=True)
                for each in local:
                    target = self._upload(hdfs, f"{root}/{application}", each)
                    sources[each] = self._default_fs + target
                _sweep(hdfs, root, has_ended)
        return [self._describe(each, str(uri)) for each, uri in sources.items()]

    def remove(self, application: ApplicationId) -> None:
        """Also ends an upload in another thread, which a cancelled task has left behind."""
        self._abandoned.set()
        try:
            with self._uploading, self._open("remove its files") as hdfs:
                hdfs.delete(f"{self._root()}/{application}", recursive=True)
        except ImportError:
            pass  # then this process has shipped nothing
        except (HdfsError, ConfigurationError, rpc.RpcError) as error:
            log.warning("%s: %s", application, error)

    def tokens(
        self, shipments: Iterable[Shipment], resource_manager: str
    ) -> tuple[list[Token], list[Token]]:
        """For the default file system, where logs go too, and for each other that has files.

        First the new ones, then those that this process was given: a job can get no others.
        """
        from ripstop.hadoop.conf.credentials import uses_kerberos
        from ripstop.hadoop.conf.job_tokens import JobTokens
        from ripstop.rpc.security.principals import Principal

        conf = self._conf
        if not uses_kerberos(conf):
            return [], []
        uris = [conf.get("fs.defaultFS"), *(str(each.source) for each in shipments)]
        systems = {self._split(uri)[0] for uri in uris if uri.startswith("hdfs://")}
        renewer = conf.require("yarn.resourcemanager.principal", "a name such as rm/_HOST@REALM")
        renewer = str(Principal.parse(renewer).on_host(resource_manager))
        fetched, borrowed = [], []
        for system in sorted(systems):
            held = JobTokens(conf, "HDFS_DELEGATION_TOKEN", NAME_NODE.locate(conf, system))
            if not self._login and (token := held.current()):
                borrowed.append(token)
                continue
            with self._name_node(system) as hdfs:
                fetched.append(hdfs.get_delegation_token(renewer))
        return fetched, borrowed

    def _open(self, purpose: str) -> AbstractContextManager[Client]:
        return open_hdfs(self._conf, self._login, self._default_fs, purpose)

    def _upload(self, hdfs: Client, folder: str, shipment: Shipment) -> str:
        # YARN tells an archive's format by its suffix, which may give it the name of a file.
        kind = "archives" if shipment.archive_suffix else "files"
        target = f"{folder}/{kind}/{shipment.name}{shipment.archive_suffix}"
        self._check_wanted()
        with Path(shipment.source).open("rb") as source, hdfs.create(target) as copy:
            while chunk := source.read(1 << 20):
                self._check_wanted()
                copy.write(chunk)
        return target

    def _check_wanted(self) -> None:
        if self._abandoned.is_set():
            raise InterruptedError("the submission was cancelled")

    def _root(self) -> str:
        from ripstop.hadoop.conf.credentials import user_name

        homes = self._conf.get("dfs.user.home.dir.prefix", "/user").rstrip("/")
        return f"{homes}/{user_name(self._conf, self._login)}/{FOLDER}"

    @property
    def _default_fs(self) -> str:
        NAME_NODE.locate(self._conf)  # for its errors
        return self._split(self._conf.get("fs.defaultFS"))[0]

    def _split(self, uri: str) -> tuple[str, str]:
        authority, _, path = uri.removeprefix("hdfs://").partition("/")
        if not authority:
            return self._default_fs, f"/{path}"
        location = NAME_NODE.locate(self._conf, f"hdfs://{authority}")
        return f"hdfs://{location.name_service or location.addresses[0]}", f"/{path}"

    def _name_node(self, system: str) -> HdfsClient:
        return HdfsClient.from_configuration(self._conf, address=system, login=self._login)

    def _describe(self, shipment: Shipment, uri: str) -> pb.NamedResource:
        system, path = self._split(uri)
        with self._name_node(system) as hdfs:
            status = hdfs.status(path)
        host, _, port = system.removeprefix("hdfs://").partition(":")
        resource = pb.LocalResource(
            resource=pb.LocalResource.Url(
                scheme="hdfs", host=host, port=int(port or -1), file=status.path
            ),
            size=status.size,
            timestamp=round(status.modified.timestamp() * 1000) if status.modified else 0,
            type=pb.LocalResource.ARCHIVE if shipment.archive_suffix else pb.LocalResource.FILE,
            visibility=pb.LocalResource.APPLICATION,
        )
        return pb.NamedResource(key=shipment.name, value=resource)


def _sweep(hdfs: Client, root: str, has_ended: Callable[[ApplicationId], bool]) -> None:
    for entry in list(hdfs.list_status(root)):
        try:
            application = ApplicationId.parse(entry.path.rpartition("/")[2])
        except ValueError:
            continue
        if has_ended(application):
            hdfs.delete(entry.path, recursive=True)
