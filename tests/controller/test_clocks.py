"""No deadline in the controller rests on the time of day."""

import asyncio
import time

import pytest

from ripstop.controller.notes import Notes
from ripstop.controller.replica import Transaction
from ripstop.controller.store import Batch
from ripstop.controller.trials import Trials
from ripstop.messages.records_pb2 import Heartbeat
from ripstop.plumbing import boot_clock

HOUR = 3600
STEPS = pytest.mark.parametrize("step", [-HOUR, HOUR])


class Clocks:
    def __init__(self, monkeypatch):
        self.day, self.boot, self.machine = 1_800_000_000, 5000, "first"
        monkeypatch.setattr(time, "time_ns", lambda: self.day * 10**9)
        monkeypatch.setattr(time, "clock_gettime_ns", lambda _: self.boot * 10**9)
        monkeypatch.setattr(boot_clock, "_boot_id", lambda: self.machine)

    def wait(self, seconds):
        self.day += seconds
        self.boot += seconds


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


def begun(seconds):
    txn = Transaction(2)
    Trials().begin(txn, seconds * 1000)
    return Batch(2, txn.changes)


def seeing(batch, *, reloaded):
    trials = Trials()
    trials.on_batch(batch, reloaded=reloaded)
    return trials


@STEPS
def test_a_trial_ends_on_time_in_a_running_or_restarted_controller(clocks, step):
    running = seeing(batch := begun(8), reloaded=False)
    clocks.wait(3)
    clocks.day += step
    restarted = seeing(batch, reloaded=True)
    assert running.current.remaining_ms == restarted.current.remaining_ms == 5000
    clocks.wait(5)
    assert running.current.remaining_ms == restarted.current.remaining_ms == 0


@STEPS
def test_a_trial_ends_on_time_in_a_controller_whose_clock_disagrees(clocks, step):
    batch = begun(8)
    clocks.machine, clocks.boot, clocks.day = "second", 70, clocks.day + step
    other = seeing(batch, reloaded=False)
    clocks.wait(3)
    assert other.current.remaining_ms == 5000


@pytest.mark.parametrize(("step", "remaining"), [(0, 5000), (-HOUR, 0), (HOUR, 0)])
def test_after_a_reboot_a_wrong_clock_ends_the_trial(clocks, step, remaining):
    batch = begun(8)
    clocks.machine, clocks.boot, clocks.day = "rebooted", 1, clocks.day + 3 + step
    assert seeing(batch, reloaded=True).current.remaining_ms == remaining


def written(notes, report):
    notes.put("a", Heartbeat(health_report=report))
    stored = notes.unwritten()
    notes.on_written(stored)
    return stored


def read(notes, stored):
    notes.on_read(stored, boot_clock.boot_ms(), was_away=False)
    return notes.latest["a"].health_report, notes.age_ms("a")


def heartbeats():
    return Notes("seen/", Heartbeat, asyncio.Event())


@STEPS
def test_a_step_neither_ages_a_heartbeat_nor_brings_an_old_one_back(clocks, step):
    notes = heartbeats()
    old = written(notes, "old")
    clocks.wait(1)
    clocks.day += step
    new = written(notes, "new")
    clocks.wait(2)
    clocks.day += step
    assert read(notes, old) == read(heartbeats(), new) == ("new", 2000)


@STEPS
def test_a_heartbeat_from_a_controller_whose_clock_disagrees_is_recent_and_ages(clocks, step):
    notes = heartbeats()
    read(notes, written(notes, "here"))
    clocks.wait(2)
    clocks.machine, clocks.day = "second", clocks.day + step
    theirs = written(heartbeats(), "there")
    clocks.machine, clocks.day = "first", clocks.day - step
    report, age = read(notes, theirs)
    assert report == "there" and age <= 2000
    clocks.wait(60)
    assert read(notes, theirs) == ("there", age + 60_000)
