"""The contents of files, which hdfs-native reads and writes. We have no DataNode client."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.errors import HdfsError

if TYPE_CHECKING:
    from hdfs_native import Client

    from ripstop.rpc.security import KerberosLogin


@contextmanager
def open_hdfs(
    conf: Configuration, login: KerberosLogin | None, url: str, purpose: str
) -> Iterator[Client]:
    """A client with our reading of the site files. Its failures become HdfsError."""
    try:
        from hdfs_native import Client
    except ImportError:
        raise ImportError(f'to {purpose}, install the extra: pip install ".[hdfs]"') from None
    principal = login.identity().principal if login else None
    try:
        yield Client(
            url,
            conf.with_prefix("dfs.", "fs.", "hadoop.rpc.", "hadoop.security.authentication"),
            str(conf.directory) if conf.directory else None,
            kerberos_principal=principal,
            kerberos_keytab=str(login.keytab) if login and login.keytab else None,
            kerberos_cache=login.ccache if login else None,
        )
    except (OSError, RuntimeError) as error:
        cause = str(error).partition("\n\tat ")[0]
        raise HdfsError(f"could not {purpose}: {cause}") from error
