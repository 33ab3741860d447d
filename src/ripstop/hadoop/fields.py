"""Reading and writing the plain fields that all of Hadoop's messages have."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_MILLISECONDS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)


def read_text(value: str | bytes) -> str:
    """protobuf hands over a string field as bytes when the peer's UTF-8 is bad."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def write_text(text: str) -> str:
    """A report may quote a file name that is not UTF-8, which protobuf would refuse."""
    return text.encode(errors="replace").decode()


def read_time(milliseconds: int) -> datetime | None:
    """Hadoop writes 0 or -1 for "not yet", and lets a user set any other time on a file."""
    if not 0 < milliseconds <= _MAX_MILLISECONDS:
        return None
    return _EPOCH + timedelta(milliseconds=milliseconds)
