"""The clusters that a user has named. A context points at credentials, and holds no secret."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from ripstop.cli.output import BadInput
from ripstop.protocols.trust.files import require_writable, write_secret

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Context:
    controller: str = ""
    credentials: str = ""


def contexts_file() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(home, "ripstop", "contexts.json")


@dataclass
class Contexts:
    named: dict[str, Context] = field(default_factory=dict)
    current: str = ""

    @classmethod
    def load(cls) -> Self:
        path = contexts_file()
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] != FORMAT_VERSION:
                raise BadInput(f"{path} has another format; run the release that wrote it")
            named = {
                name: Context(**{key: str(value) for key, value in each.items()})
                for name, each in saved["contexts"].items()
            }
            return cls(named, str(saved["current"]))
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise BadInput(
                f"{path}{line}: damaged; remove it, and run `ripstop context add` again"
            ) from None

    def find(self, name: str) -> Context:
        if name not in self.named:
            raise BadInput(f"there is no context {name!r}; `ripstop context list` shows them")
        return self.named[name]

    def save(self) -> None:
        contexts = {name: asdict(each) for name, each in sorted(self.named.items())}
        saved = {"version": FORMAT_VERSION, "current": self.current, "contexts": contexts}
        require_writable(contexts_file())
        write_secret(contexts_file(), json.dumps(saved, indent=2) + "\n")
