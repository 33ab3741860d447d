"""Puts the saved rules back. It needs only the saved state, and writes only to the kernel."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ripstop.agent.attach.offline import without_reservations
from ripstop.agent.encryption.keys import Keys
from ripstop.agent.engine import Engine
from ripstop.agent.local.call import DEFAULT_SOCKET
from ripstop.agent.sync.host_state import HostState
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.host.addresses import FAMILIES
from ripstop.host.protection import failsafes_only
from ripstop.host.settings import DataplaneSettings
from ripstop.host.updates import decode
from ripstop.kernel import cleartext_table, failsafe_table
from ripstop.kernel.firewall.backends import is_enforced_elsewhere
from ripstop.kernel.lock import LockHeld, running_agent
from ripstop.messages.dataplane_pb2 import InSync, ToDataplane

OUTSIDE_MARK = Path("/etc/ripstop/protected")


@dataclass
class Restored:
    outcome: str
    """One of the keys of `OUTCOMES`."""
    faults: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [*self.faults, OUTCOMES[self.outcome]]


OUTCOMES = {
    "none": "there are no saved rules",
    "kept": "the rules are in force already",
    "restored": "the saved rules are in force again",
    "closed": (
        "this host was protected and its saved rules cannot be used, so only its failsafes are "
        "open until its agent hears a controller; `ripstop cleanup` opens it"
    ),
    "failed": "the saved rules are NOT in force; `ripstop doctor` may say why",
}


def state_folder(data: Path) -> StateFolder:
    """Under Ripstop's units the second copy is in their own folder, wherever `--data` is."""
    return _with_second(data, _folder_of_unit() or data)


def _with_second(data: Path, second: Path) -> StateFolder:
    return StateFolder(data, second, OUTSIDE_MARK if second == DEFAULT_DATA else None)


def find_state(data: Path) -> StateFolder:
    """As it was last saved. The second copy says where the first is, so no settings file need."""
    usual = _folder_of_unit() or DEFAULT_DATA
    saved = StateFolder(usual, usual).copies[1].read_settings()
    if saved and saved.data and data.absolute() in (DEFAULT_DATA, saved.data):
        return _with_second(saved.data, usual)
    return state_folder(data)


def _folder_of_unit() -> Path | None:
    folder = Path(os.environ.get("STATE_DIRECTORY", ""))
    return folder if folder.name == DEFAULT_DATA.name else None


def is_enforcing() -> bool:
    return all(is_enforced_elsewhere("", family) for family in FAMILIES)


def restore_rules(folder: StateFolder, *, at_boot: bool = False) -> Restored:
    """Rules that are in force are left alone: they may be newer than any on disk.

    But before any daemon has run they are an old dump, such as `nftables.service` loads.
    """
    if not folder.exists():
        return Restored("none")
    is_first = at_boot and not Path(DEFAULT_SOCKET).parent.exists()
    if running_agent() or (not is_first and is_enforcing()):
        return Restored("kept")
    saved = SavedState(folder, read_only=True)
    faults = saved.faults or ["the saved state is missing"] * saved.is_lost
    restored = _restore(folder, saved, faults)
    is_whole = restored.outcome in ("restored", "kept")
    if not is_whole and cleartext_table.load(folder.cleartext_script):
        restored.faults.append("this host encrypted, and now cannot, so it is closed to the others")
        restored.outcome = "failed" if restored.outcome == "none" else restored.outcome
    return restored


def _restore(folder: StateFolder, saved: SavedState, faults: list[str]) -> Restored:
    failure = "none"
    for outcome, share, settings in _attempts(folder, saved):
        try:
            _enforce(share, settings, Keys(folder.keys, read_only=True))
            failsafe_table.remove()
            return Restored(outcome, faults)
        except LockHeld:
            return Restored("kept")
        except Exception as error:  # Whatever it is, the next attempt must still be made.
            failure = "failed"
            faults.append(f"cannot restore the rules: {error}")
    return Restored(failure, list(dict.fromkeys(faults)))


def _attempts(
    folder: StateFolder, saved: SavedState
) -> Iterator[tuple[str, list[ToDataplane], DataplaneSettings]]:
    shares = {"restored": asyncio.run(_saved_share(saved))}
    if saved.is_protecting:
        shares["closed"] = [*failsafes_only(), ToDataplane(in_sync=InSync())]
    found = folder.read_settings()
    choices = dict.fromkeys([found.dataplane] if found else []) | {DataplaneSettings(): None}
    for outcome, share in shares.items():
        if share:
            yield from ((outcome, share, settings) for settings in choices)


async def _saved_share(saved: SavedState) -> list[ToDataplane]:
    """As the agent would restore it, which depends on whether a trial is over."""
    share: list[ToDataplane] = []

    def submit(messages: list[ToDataplane]) -> asyncio.Future[None]:
        share.extend(messages)
        return asyncio.get_running_loop().create_future()

    state = HostState(saved, submit)
    await state.restore()
    await state.close()
    return without_reservations(share)


def _enforce(share: list[ToDataplane], settings: DataplaneSettings, keys: Keys) -> None:
    with closing(Engine(settings, keys=keys)) as engine:
        turn = engine.turn(decode(share, settings.interface_prefixes))
        # What fails after the firewall, such as a route, is for the agent to mend.
        if not turn.enforced:
            raise OSError(turn.health.problem)
        engine.rest()
