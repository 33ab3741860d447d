import json
import logging
import sys

from ripstop.daemons.logs import JsonFormatter, TextFormatter

RECORD = {"msg": "host %s registered", "args": ("a\nERROR b",), "levelname": "INFO", "host": "a"}


def test_an_event_is_one_line_in_both_forms():
    record = logging.makeLogRecord(RECORD)
    assert TextFormatter().format(record).endswith(r"INFO host a\nERROR b registered")
    line = JsonFormatter().format(record)
    assert "\n" not in line
    fields = json.loads(line)
    assert list(fields) == ["time", "level", "logger", "message", "event", "host"]
    assert (fields["event"], fields["message"]) == (RECORD["msg"], "host a\nERROR b registered")


def test_a_trace_is_a_field():
    try:
        raise KeyError("lost")
    except KeyError:
        record = logging.makeLogRecord(RECORD | {"exc_info": sys.exc_info()})
    assert "KeyError: 'lost'" in json.loads(JsonFormatter().format(record))["exception"]
