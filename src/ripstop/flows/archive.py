"""Serves a folder of flow files in chunks, without decoding them."""

import time
from pathlib import Path

from ripstop.flows.avro import SYNC_BYTES, FlowLogError, read_header
from ripstop.flows.reader import Chunk

_CHUNK_BYTES = 1 << 20
_CLOCK_SKEW_SECONDS = 300
_POLL_SECONDS = 0.1


class Archive:
    """A folder, or one file. It may be written to meanwhile."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def fetch(self, cursor: str, since_ms: int, wait: float = 0) -> Chunk:
        deadline = time.monotonic() + wait
        while True:
            chunk = self._after(cursor, since_ms)
            if chunk.cursor != cursor or time.monotonic() >= deadline:
                return chunk
            time.sleep(_POLL_SECONDS)

    def _after(self, cursor: str, since_ms: int) -> Chunk:
        last_name, _, last_offset = cursor.rpartition("/")
        files = self._files(last_name)
        for path in files:
            if path.name == last_name and not last_offset.isdecimal():
                continue
            offset = int(last_offset) if path.name == last_name else 0
            try:
                status = path.stat()
                is_old = status.st_mtime < since_ms / 1000 - _CLOCK_SKEW_SECONDS
                if is_old or offset >= status.st_size:
                    continue
                data, offset = _whole_blocks(path, offset)
            except FileNotFoundError:
                continue
            except (OSError, FlowLogError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                return Chunk(b"", f"{path.name}/unreadable", path.name, problem=str(reason))
            if data:
                is_last = path == files[-1] and offset >= status.st_size
                return Chunk(data, f"{path.name}/{offset}", path.name, is_last=is_last)
        return Chunk(b"", cursor)

    def _files(self, first_name: str) -> list[Path]:
        found = [self._path] if self._path.is_file() else self._path.glob("*.avro")
        return sorted(path for path in found if path.name >= first_name)


def _whole_blocks(path: Path, offset: int) -> tuple[bytes, int]:
    """A container of the blocks from the offset on, and the offset after them."""
    with path.open("rb") as file:
        header = read_header(file)
        marker = header[-SYNC_BYTES:]
        start = file.seek(max(offset, len(header)))
        data = b""
        while (end := data.rfind(marker)) < 0:
            if not (more := file.read(_CHUNK_BYTES)):
                return b"", start
            data += more
    return header + data[: end + SYNC_BYTES], start + end + SYNC_BYTES
