"""What can be done to one machine."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.faults.machines import Machine


@contextmanager
def killed(*machines: Machine) -> Iterator[None]:
    for machine in machines:
        machine.kill()
    yield
    for machine in machines:
        machine.start()


@contextmanager
def paused(machine: Machine) -> Iterator[None]:
    machine.pause(True)
    yield
    machine.pause(False)


@contextmanager
def disk_full(host: Machine) -> Iterator[None]:
    filler = host.data / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass
    yield
    filler.unlink()


@contextmanager
def clock_stepped(machine: Machine, seconds: int) -> Iterator[None]:
    machine.set_clock(seconds)
    yield
    machine.set_clock(0)


def damage(file: Path, chance: random.Random) -> str:
    """Says what it did."""
    data = bytearray(file.read_bytes())
    how = chance.choice(["changed", "changed", "cut short", "emptied", "deleted"])
    if how == "deleted":
        file.unlink()
        return how
    if how == "changed":
        for place in chance.sample(range(len(data)), min(len(data), 1 + len(data) // 2000)):
            data[place] ^= 1 << chance.randrange(8)
    else:
        del data[chance.randint(0, len(data)) if how == "cut short" else 0 :]
    file.write_bytes(data)
    return how
