"""The logs that NodeManagers move to HDFS when an application ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.errors import LogsUnavailableError
from ripstop.hadoop.hdfs.contents import open_hdfs
from ripstop.hadoop.yarn.logs.tfile import read_logs
from ripstop.hadoop.yarn.records import ContainerId
from ripstop.hadoop.yarn.reports import ApplicationReport

if TYPE_CHECKING:
    from hdfs_native import Client, FileStatus

    from ripstop.rpc.security import KerberosLogin

_ROOT = "yarn.nodemanager.remote-app-log-dir"
_BUCKETS = 10_000


def read_aggregated(
    conf: Configuration, login: KerberosLogin | None, report: ApplicationReport, name: str
) -> dict[ContainerId, bytes]:
    root = conf.get("yarn.log-aggregation.TFile.remote-app-log-dir") or conf.get(_ROOT, "/tmp/logs")
    system = conf.get("fs.defaultFS")
    if "://" in root:
        scheme, _, rest = root.partition("://")
        authority, _, path = rest.partition("/")
        system, root = f"{scheme}://{authority}" if authority else system, f"/{path}"
    folders = _folders(conf, root.rstrip("/"), report)
    logs: dict[ContainerId, bytes] = {}
    with open_hdfs(conf, login, system, "read aggregated logs") as hdfs:
        files = [file for folder in folders for file in _files(hdfs, folder)]
        if not files:
            raise LogsUnavailableError(
                f"{report.application_id} has no logs in {' or '.join(folders)}; they may have "
                f"expired, or {_ROOT} differs from the NodeManagers'"
            )
        # A node that uploads as the application runs writes several files.
        for file in sorted(files, key=lambda each: each.modification_time):
            try:
                for key, content in read_logs(hdfs.read(file.path).read_range, file.length, name):
                    container = ContainerId.parse(key)
                    logs[container] = logs.get(container, b"") + content
            except ValueError as error:
                raise LogsUnavailableError(f"{file.path}: {error}") from None
    return logs


def _folders(conf: Configuration, root: str, report: ApplicationReport) -> list[str]:
    """As Hadoop lays them out since 3.3, and as it did before."""
    application, home = report.application_id, f"{root}/{report.user}"
    own = conf.get("yarn.log-aggregation.TFile.remote-app-log-dir-suffix")
    suffix = own or conf.get(f"{_ROOT}-suffix", "logs")
    suffixes = [suffix] if own else [f"{suffix}-tfile", suffix]
    bucket = f"{application.number % _BUCKETS:04}"
    return [
        f"{home}/{middle}/{application}"
        for each in suffixes
        for middle in (f"bucket-{each}/{bucket}", each)
    ]


def _files(hdfs: Client, folder: str) -> list[FileStatus]:
    try:
        return [file for file in hdfs.list_status(folder) if not file.path.endswith(".tmp")]
    except FileNotFoundError:
        return []
