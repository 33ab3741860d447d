"""The user that a workload runs as."""

import grp
import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

_MAX_ID = 2**32 - 2  # one more means "leave it as it is"


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int
    groups: tuple[int, ...]
    environment: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """USER[:GROUP], by name or number. Raises ValueError."""
        user, _, group = text.partition(":")
        entry = None
        with suppress(KeyError):
            entry = pwd.getpwuid(_number(user)) if user.isdecimal() else pwd.getpwnam(user)
        if entry is None:
            if not user.isdecimal():
                raise ValueError(f"there is no user {user!r}")
            return cls(_number(user), _group(group or user), (), {"HOME": "/"})
        gid = _group(group) if group else entry.pw_gid
        groups = () if group else tuple(os.getgrouplist(entry.pw_name, gid))
        environment = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
        return cls(entry.pw_uid, gid, groups, environment)

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def _group(text: str) -> int:
    try:
        return _number(text) if text.isdecimal() else grp.getgrnam(text).gr_gid
    except KeyError:
        raise ValueError(f"there is no group {text!r}") from None


def _number(text: str) -> int:
    if int(text) > _MAX_ID:
        raise ValueError(f"{text} is larger than any user or group id")
    return int(text)
