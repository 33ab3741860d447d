"""The files from which a host's rules come back. `docs/formats.md` describes them."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.plumbing.files import read_checksummed, write_checksummed

_SETTINGS_VERSION = 1


class SavedSettings(NamedTuple):
    data: Path | None
    """Where the first copy is, if not beside the second."""
    dataplane: DataplaneSettings


@dataclass(frozen=True)
class Copy:
    """One of the two sets of files. The marks are empty files, which a full disk still takes."""

    stem: Path

    def _file(self, suffix: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{suffix}")

    @property
    def state(self) -> Path:
        return self._file("db")

    @property
    def settings(self) -> Path:
        return self._file("settings")

    @property
    def protected(self) -> Path:
        """Marks that the host's own traffic is policed."""
        return self._file("protected")

    @property
    def behind(self) -> Path:
        """Marks that `state` lacks a change that was enforced."""
        return self._file("behind")

    def read_settings(self) -> SavedSettings | None:
        """None if they are missing, damaged or in a newer format. Unknown ones are left out."""
        with suppress(OSError, ValueError, TypeError):
            saved = json.loads(read_checksummed(self.settings))
            if saved["version"] == _SETTINGS_VERSION:
                names = {field.name for field in fields(DataplaneSettings)} & set(saved["settings"])
                values = {name: _from_json(saved["settings"][name]) for name in names}
                return SavedSettings(
                    Path(saved["data"]) if saved["data"] else None, DataplaneSettings(**values)
                )
        return None

    def files(self) -> list[Path]:
        """The mark of protection comes last, so removing only some of them opens nothing."""
        state = ("db", "db-wal", "db-shm", "db.damaged", "db.damaged-wal")
        return [*map(self._file, state), self.behind, self.settings, self.protected]


@dataclass(frozen=True)
class StateFolder:
    data: Path
    second: Path
    """Holds the second copy."""
    outside_mark: Path | None = None
    """One more mark of protection, for when both folders are gone or not mounted."""

    @property
    def copies(self) -> tuple[Copy, Copy]:
        return Copy(self.data / "agent"), Copy(self.second / "agent.copy")

    @property
    def claims(self) -> Path:
        return self.second / "agent.claims"

    @property
    def failsafe_script(self) -> Path:
        return self.second / "agent.nft"

    @property
    def cleartext_script(self) -> Path:
        return self.second / "agent.cleartext.nft"

    @property
    def keys(self) -> Path:
        return self.second / "agent.keys"

    @property
    def denies(self) -> Path:
        """Marks that the host shuts something out, if only by a one-line rule or a ban."""
        return self.second / "agent.denies"

    @property
    def protected_marks(self) -> list[Path]:
        return [*(copy.protected for copy in self.copies), *filter(None, [self.outside_mark])]

    def exists(self) -> bool:
        has_state = any(os.path.lexists(copy.state) for copy in self.copies)
        return has_state or self.is_marked_protected()

    def is_marked_protected(self) -> bool:
        return any(map(os.path.lexists, self.protected_marks))

    def read_settings(self) -> SavedSettings | None:
        return next(filter(None, (copy.read_settings() for copy in self.copies)), None)

    def write_settings(self, settings: DataplaneSettings) -> None:
        """Raises OSError."""
        saved = SavedSettings(None if self.data == self.second else self.data.absolute(), settings)
        body = {
            "version": _SETTINGS_VERSION,
            "data": str(saved.data or ""),
            "settings": asdict(settings),
        }
        text = json.dumps(body, indent=1).encode()
        for copy in self.copies:
            if copy.read_settings() != saved:
                write_checksummed(copy.settings, text)

    def forget(self) -> list[Path]:
        """Returns the files that it removed. Raises OSError."""
        files = [self.claims, self.keys, self.failsafe_script, self.cleartext_script, self.denies]
        files += (file for copy in self.copies for file in copy.files())
        found = list(filter(os.path.lexists, dict.fromkeys(files + self.protected_marks)))
        for file in found:
            file.unlink()
        for folder in {file.parent for file in found}:
            _sync(folder)
        return found


def set_mark(path: Path, is_set: bool) -> None:
    """Raises OSError."""
    if os.path.lexists(path) == is_set:
        return
    if is_set:
        path.touch(0o600)
    else:
        path.unlink()
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    return Failsafe(**value) if isinstance(value, dict) else value
