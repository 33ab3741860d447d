"""The tokens that a process is started with, in files and in its environment."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import Location
from ripstop.hadoop.errors import ConfigurationError
from ripstop.rpc.security import Token, read_token_file

log = logging.getLogger(__name__)


class JobTokens:
    """Finds the token of one service, in Hadoop's sources. Of several, the last source wins."""

    def __init__(self, conf: Configuration, kind: str, location: Location) -> None:
        self._kind = kind
        self._location = location
        self._files = [
            (source, Path(name).absolute())
            for source, name in _entries(conf, "hadoop.token.files", "HADOOP_TOKEN_FILE_LOCATION")
        ]
        self._texts = _entries(conf, "hadoop.tokens", "HADOOP_TOKEN")
        for source, path in self._files:
            if not path.is_file():
                log.warning("%s: there is no file %s; going on without it", source, path)
        self._token = self._find()

    @property
    def may_appear(self) -> bool:
        return bool(self._files or self._token)

    def current(self) -> Token | None:
        """Reads the files again. One that is missing or half written leaves the last token."""
        with suppress(ConfigurationError):
            self._token = self._find() or self._token
        return self._token

    def _find(self) -> Token | None:
        sources: list[list[Token]] = []
        source = ""
        try:
            for source, path in self._files:  # noqa: B007
                sources.append(read_token_file(path) if path.is_file() else [])
            for source, text in self._texts:  # noqa: B007
                sources.append([Token.from_url_string(text)])
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"{source}: {error}") from None
        tokens = [each for found in reversed(sources) for each in found if each.kind == self._kind]
        names = self._location.token_names() if tokens else set()
        # A token of highly available ResourceManagers lists them all.
        return next((token for token in tokens if names & {*token.service.split(",")}), None)


def _entries(conf: Configuration, key: str, variable: str) -> list[tuple[str, str]]:
    """Each item of a setting and of a variable, with the name of where it came from."""
    listed = (item.strip() for item in os.environ.get(variable, "").split(","))
    return [(key, item) for item in conf.get_list(key)] + [
        (variable, item) for item in listed if item
    ]
