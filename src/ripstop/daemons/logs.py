"""How a daemon's log is written: one line for each event, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from ripstop.plumbing.text import printable

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        """A name with a line break in it must not pass for another event."""
        return printable(super().formatMessage(record))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "event": str(record.msg),
        }
        fields |= {
            name: value
            for name, value in vars(record).items()
            if name not in _STANDARD and name not in fields
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def set_up_logging(form: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if form == "json" else TextFormatter())
    # Libraries stay at info: their debug lines can hold request headers, and so tokens.
    wanted = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(wanted, logging.INFO), handlers=[handler])
    logging.getLogger("ripstop").setLevel(wanted)
    logging.captureWarnings(True)
