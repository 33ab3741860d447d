"""`ripstop-felix-driver`: Felix starts it, writes to its descriptor 3 and reads from its 4."""

import asyncio
import itertools
import logging
import os
import signal
import stat
import sys
import time
from collections.abc import AsyncIterator

from ripstop.agent.dataplane import Dataplane, DataplaneError
from ripstop.integrations.felix.config import FelixConfig
from ripstop.integrations.felix.wire import Decoder, ProtocolError, encode_frame
from ripstop.messages import dataplane_pb2 as pb
from ripstop.plumbing.clock import now_ms, timestamp

log = logging.getLogger(__name__)

FROM_FELIX, TO_FELIX = 3, 4
_HEARTBEAT_SECONDS = 10
_READ_SIZE = 4 << 20
_QUIET_SECONDS, _MAX_BATCH_SECONDS = 0.005, 0.1

_USAGE = """\
ripstop-felix-driver enforces Calico's policy as Felix's external dataplane driver.
Felix starts it, with no arguments, and talks to it over pipes:

  FELIX_USEINTERNALDATAPLANEDRIVER=false \\
  FELIX_DATAPLANEDRIVER=$(command -v ripstop-felix-driver) calico-felix
"""


async def _read_burst(reader: asyncio.StreamReader) -> bytes:
    """Felix does not mark where one change ends, so a short silence is taken for that."""
    chunks = [await reader.read(_READ_SIZE)]
    deadline = time.monotonic() + _MAX_BATCH_SECONDS
    while chunks[-1] and time.monotonic() < deadline:
        try:
            async with asyncio.timeout(_QUIET_SECONDS):
                chunks.append(await reader.read(_READ_SIZE))
        except TimeoutError:
            break
    return b"".join(chunks)


async def _batches(reader: asyncio.StreamReader) -> AsyncIterator[list[pb.ToDataplane]]:
    decoder = Decoder()
    while data := await _read_burst(reader):
        if batch := decoder.feed(data):
            yield batch
    if decoder.mid_frame:
        raise ProtocolError("the end of its output in the middle of a frame")


class Driver:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self._reader = reader
        self._writer = writer
        self._sequence = itertools.count()

    async def run(self) -> None:
        """Until Felix closes the pipe."""
        batches = _batches(self._reader)
        first = await anext(batches, None)
        if first is None:
            return
        if not first[0].HasField("config_update"):
            raise ProtocolError("something other than its configuration first")
        # When a setting that matters changes, Felix restarts itself and so us.
        try:
            config = FelixConfig(first[0].config_update.config)
        except ValueError as error:
            raise ProtocolError(f"a setting that Ripstop cannot follow: {error}") from error
        dataplane = Dataplane(config.settings, self._send_status)
        dataplane.submit(config.select(first)).add_done_callback(self._send_in_sync)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in (dataplane.run(), self._beat(dataplane))]
            async for batch in batches:
                dataplane.submit(config.select(batch))
            for task in tasks:
                task.cancel()

    async def _beat(self, dataplane: Dataplane) -> None:
        """A host that cannot program its kernel goes silent, so Felix's status for it expires."""
        started = time.monotonic()
        while True:
            if dataplane.health.healthy:
                status = pb.ProcessStatusUpdate(
                    iso_timestamp=timestamp(now_ms()),
                    uptime=time.monotonic() - started,
                )
                self._send(pb.FromDataplane(process_status_update=status))
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    def _send_in_sync(self, enforced: asyncio.Future[None]) -> None:
        if not enforced.cancelled():
            log.info("in sync, and enforcing")
            self._send(pb.FromDataplane(dataplane_in_sync=pb.DataplaneInSync()))

    def _send_status(self, message: pb.FromDataplane) -> None:
        # Felix has no field for the reason.
        workload, host = (
            message.workload_endpoint_status_update,
            message.host_endpoint_status_update,
        )
        for name, status in (
            (workload.id.workload_id, workload.status),
            (host.id.endpoint_id, host.status),
        ):
            if status.reason:
                log.info("%r is %s: %s", name, status.status, status.reason)
        self._send(message)

    def _send(self, message: pb.FromDataplane) -> None:
        if not self._writer.is_closing():
            message.sequence_number = next(self._sequence)
            self._writer.write(encode_frame(message))


async def _serve() -> None:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=_READ_SIZE)
    protocol = asyncio.StreamReaderProtocol(reader)
    await loop.connect_read_pipe(lambda: protocol, os.fdopen(FROM_FELIX, "rb", 0))
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(TO_FELIX, "wb", 0))
    driver = asyncio.create_task(Driver(reader, writer).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, driver.cancel)
    await asyncio.wait([driver])
    if not driver.cancelled():
        driver.result()


def _is_pipe(descriptor: int) -> bool:
    try:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def main() -> None:
    """However it ends, the rules stay in force."""
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(_USAGE, end="")
        return
    if sys.argv[1:] or not (_is_pipe(FROM_FELIX) and _is_pipe(TO_FELIX)):
        print(_USAGE, end="", file=sys.stderr)
        sys.exit(2)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s [%(levelname)s] ripstop: %(message)s"
    )
    status = 0
    try:
        asyncio.run(_serve())
    except* ProtocolError as errors:
        log.error("Felix sent %s", errors.exceptions[0])
        status = 2
    except* DataplaneError as errors:
        log.error("%s", errors.exceptions[0])
        status = 1
    sys.exit(status)
