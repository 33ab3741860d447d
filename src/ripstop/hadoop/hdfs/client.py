"""The status of HDFS files, and the listing of directories."""

import errno
import posixpath
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from pathlib import PurePosixPath

from ripstop import rpc
from ripstop.hadoop.conf.services import NAME_NODE
from ripstop.hadoop.delegation import DelegationTokenClient, DelegationTokenProtocol
from ripstop.hadoop.fields import read_text, read_time
from ripstop.hadoop.hdfs import namenode_pb2 as pb
from ripstop.hadoop.service_client import BlockingClient, blocking, blocking_iterator

_MODE_BITS = 0o1777  # above them, HDFS flags ACLs and encryption


class ClientProtocolPB(
    DelegationTokenProtocol, name="org.apache.hadoop.hdfs.protocol.ClientProtocol", version=1
):
    @rpc.method(idempotent=True)
    def get_file_info(self, request: pb.GetFileInfoRequest) -> pb.GetFileInfoResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_listing(self, request: pb.GetListingRequest) -> pb.GetListingResponse:
        raise NotImplementedError


class FileType(Enum):
    DIRECTORY = 1
    FILE = 2
    SYMLINK = 3


@dataclass(frozen=True, slots=True)
class FileStatus:
    path: str
    type: FileType
    size: int
    mode: int
    owner: str
    group: str
    modified: datetime | None
    accessed: datetime | None
    replication: int
    block_size: int
    children: int
    symlink: str | None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_directory(self) -> bool:
        return self.type is FileType.DIRECTORY


class AsyncHdfsClient(DelegationTokenClient[ClientProtocolPB]):
    """A path is absolute, or an ``hdfs://`` URI of this file system."""

    _protocol = ClientProtocolPB
    _service = NAME_NODE

    async def status(self, path: str | PurePosixPath) -> FileStatus:
        """Raises FileNotFoundError if there is nothing at `path`."""
        path = self._normalize(path)
        reply = await self._call(self._proxy.get_file_info, pb.GetFileInfoRequest(src=path))
        if not reply.HasField("fs"):
            raise _not_found(path)
        return _read_status(path, reply.fs)

    async def listing(self, path: str | PurePosixPath) -> list[FileStatus]:
        """A directory's entries in the order of their names; for a file, that file."""
        return [entry async for entry in self.scan(path)]

    async def scan(self, path: str | PurePosixPath) -> AsyncIterator[FileStatus]:
        """As `listing`, but fetches each page only when it is reached."""
        path = self._normalize(path)
        request = pb.GetListingRequest(src=path, start_after="", need_location=False)
        while True:
            reply = await self._call(self._proxy.get_listing, request)
            if not reply.HasField("dir_list"):
                raise _not_found(path)
            entries = reply.dir_list.partial_listing
            for entry in entries:
                yield _read_status(path, entry)
            if not (entries and reply.dir_list.remaining_entries):
                return
            request.start_after = entries[-1].path

    def _normalize(self, path: str | PurePosixPath) -> str:
        """The NameNode refuses the ``.``, ``..`` and ``//`` that Hadoop's own client takes out."""
        text = str(path)
        if uri := re.fullmatch(r"hdfs://([^/]*)(.*)", text, re.IGNORECASE | re.DOTALL):
            self._check_authority(uri[1])
            text = uri[2] or "/"
        if not text.startswith("/"):
            raise ValueError(f"{text!r} is not an absolute path such as /user/alice")
        return posixpath.normpath("/" + text.lstrip("/"))

    def _check_authority(self, authority: str) -> None:
        names = [*filter(None, [self._location.name_service]), *map(str, self._location.addresses)]
        own = {rpc.Address.parse(name.lower(), NAME_NODE.default_port) for name in names}
        if authority and rpc.Address.parse(authority.lower(), NAME_NODE.default_port) not in own:
            raise ValueError(
                f"hdfs://{authority} is not this client's file system, hdfs://{names[0]}; "
                f'make another with from_configuration(address="hdfs://{authority}")'
            )


class HdfsClient(BlockingClient[ClientProtocolPB], of=AsyncHdfsClient):
    """The blocking form of `AsyncHdfsClient`; safe to share among threads."""

    status = blocking(AsyncHdfsClient.status)
    listing = blocking(AsyncHdfsClient.listing)
    scan = blocking_iterator(AsyncHdfsClient.scan)
    get_delegation_token = blocking(AsyncHdfsClient.get_delegation_token)
    renew_delegation_token = blocking(AsyncHdfsClient.renew_delegation_token)
    cancel_delegation_token = blocking(AsyncHdfsClient.cancel_delegation_token)


def _not_found(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file or directory in HDFS", path)


def _read_status(asked_for: str, status: pb.FileStatus) -> FileStatus:
    name = read_text(status.path)
    return FileStatus(
        path=posixpath.join(asked_for, name) if name else asked_for,
        type=FileType(status.file_type),
        size=status.length,
        mode=status.permission.perm & _MODE_BITS,
        owner=read_text(status.owner),
        group=read_text(status.group),
        modified=read_time(status.modification_time),
        accessed=read_time(status.access_time),
        replication=status.block_replication,
        block_size=status.block_size,
        children=max(status.children_num, 0),
        symlink=read_text(status.symlink) or None,
    )
