"""The file in which a host notes its workloads' claims."""

import asyncio
import threading

from ripstop.agent.attach import kept_claims
from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.messages.hosts_pb2 import Claim


def claim(interface):
    return Claim(interface=interface, request={"interface": interface})


async def test_a_stop_loses_no_claim_that_waits_for_a_slow_disk(tmp_path, monkeypatch):
    def slowly(*arguments):
        has_begun.set()
        may_end.wait(60)
        write(*arguments)

    write, has_begun, may_end = kept_claims.write_checksummed, threading.Event(), threading.Event()
    monkeypatch.setattr(kept_claims, "write_checksummed", slowly)
    kept = KeptClaims(tmp_path / "agent.claims")
    running = asyncio.create_task(kept.run())
    kept.keep([claim("cali1")])
    assert await asyncio.to_thread(has_begun.wait, 60)
    kept.keep([claim("cali2")])
    running.cancel()
    may_end.set()
    await asyncio.wait([running])
    assert running.cancelled()
    assert KeptClaims(tmp_path / "agent.claims").all() == [claim("cali1"), claim("cali2")]
