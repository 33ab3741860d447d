"""The NodeManager's Unix account, which root must not take orders from."""

import os
import pwd
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ripstop.integrations.yarn import YarnSetupError


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]

    @classmethod
    def find(cls, name: str) -> Self:
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise YarnSetupError(f"there is no user {name!r}; name the NodeManager's") from None
        if entry.pw_uid == 0:
            raise YarnSetupError(
                "root can leave any namespace; run the NodeManager as an ordinary user"
            )
        return cls(name, entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(name, entry.pw_gid)))

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)

    def require_cannot_change(self, paths: Iterable[Path]) -> None:
        for path in paths:
            for form in (path.absolute(), path.resolve()):
                for part in filter(Path.exists, (form, *form.parents)):
                    if self._can_change(part.stat(), is_parent=part != form):
                        raise YarnSetupError(
                            f"{self.name} can change {part}, and root's launcher relies on it; "
                            "let only root write there"
                        )

    def _can_change(self, status: os.stat_result, *, is_parent: bool) -> bool:
        if status.st_uid == self.uid:
            return True
        if is_parent and status.st_mode & stat.S_ISVTX:
            return False
        writable = stat.S_IWGRP if status.st_gid in self.groups else stat.S_IWOTH
        return bool(status.st_mode & writable)


def configuration_paths(directory: Path) -> list[Path]:
    return [directory, *directory.glob("*-site.xml")]
