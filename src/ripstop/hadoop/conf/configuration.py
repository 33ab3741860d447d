"""Hadoop's settings: site files over defaults, with ``${variables}`` filled in."""

import getpass
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from ripstop.hadoop.conf.site_file import Property, read_site_file
from ripstop.hadoop.errors import ConfigurationError

# In Hadoop's order. Each file's defaults are loaded just before it, so they undo what an earlier
# file said of the same key. Only the defaults that a client needs are here.
_SITE_FILES = {
    "core-site.xml": {
        "fs.defaultFS": "file:///",
        "hadoop.rpc.protection": "authentication",
        "hadoop.security.authentication": "simple",
        "hadoop.security.token.service.use_ip": "true",
        "ipc.client.fallback-to-simple-auth-allowed": "false",
    },
    "hdfs-site.xml": {},
    "yarn-site.xml": {
        "yarn.resourcemanager.address": "${yarn.resourcemanager.hostname}:8032",
        "yarn.resourcemanager.admin.address": "${yarn.resourcemanager.hostname}:8033",
        "yarn.resourcemanager.application-tag-based-placement.force-lowercase": "true",
        "yarn.resourcemanager.ha.enabled": "false",
        "yarn.resourcemanager.hostname": "0.0.0.0",
        "yarn.resourcemanager.resource-tracker.address": "${yarn.resourcemanager.hostname}:8031",
        "yarn.resourcemanager.scheduler.address": "${yarn.resourcemanager.hostname}:8030",
    },
}
_RENAMED = {"fs.default.name": "fs.defaultFS", "dfs.federation.nameservices": "dfs.nameservices"}
_PACKAGED_DIRECTORY = Path("/etc/hadoop/conf")

_VARIABLE = re.compile(r"\$\{([^}$ ]+)\}")
_ENVIRONMENT_VARIABLE = re.compile(r"env\.(?P<name>.+?)(?:(?P<test>:?-)(?P<default>.*))?", re.S)
_MAX_SUBSTITUTIONS = 20


class Configuration:
    """The settings in `directory`'s site files, if there is one, with `overrides` on top.

    :param overrides: as Hadoop's ``-D key=value``, which wins even over a final property.
    """

    def __init__(
        self, directory: str | Path | None = None, overrides: Mapping[str, str] | None = None
    ) -> None:
        self.directory = None if directory is None else Path(directory)
        if self.directory and not self.directory.is_dir():
            raise ConfigurationError(
                f"{self.directory} is not a directory; name the one that holds core-site.xml"
            )
        self._properties: dict[str, Property] = {}
        self.found_a_file = False
        final: set[str] = set()
        for file_name, defaults in _SITE_FILES.items():
            entries = [Property(*item, False, origin="") for item in defaults.items()]
            if self.directory and (self.directory / file_name).exists():
                entries += read_site_file(self.directory / file_name)
                self.found_a_file = True
            for entry in entries:
                name = _RENAMED.get(entry.name, entry.name)
                if entry.value is not None and name not in final:
                    self._properties[name] = entry
                if entry.final:
                    final.add(name)
        for name, value in (overrides or {}).items():
            self._properties[_RENAMED.get(name, name)] = Property(name, value, False, "override")

    @classmethod
    def load(cls, overrides: Mapping[str, str] | None = None) -> Self:
        """From HADOOP_CONF_DIR, else HADOOP_HOME/etc/hadoop, else /etc/hadoop/conf if it exists."""
        if named := os.environ.get("HADOOP_CONF_DIR"):
            return cls(named, overrides)
        home = os.environ.get("HADOOP_HOME")
        candidates = [*([Path(home, "etc/hadoop")] if home else []), _PACKAGED_DIRECTORY]
        return cls(next(filter(Path.is_dir, candidates), None), overrides)

    def get(self, key: str, default: str = "") -> str:
        """The value without surrounding space. An unknown variable stays as it is written."""
        value = self._raw(key)
        return default if value is None else self._substitute(key, value).strip()

    def get_list(self, key: str) -> list[str]:
        return [item.strip() for item in re.split("[,\n]", self.get(key)) if item.strip()]

    def get_bool(self, key: str) -> bool:
        value = self.get(key)
        if value.lower() not in ("true", "false", ""):
            raise self.error(key, f"is {value!r}; write true or false")
        return value.lower() == "true"

    def with_prefix(self, *prefixes: str) -> dict[str, str]:
        return {key: self.get(key) for key in self._properties if key.startswith(prefixes)}

    def require(self, key: str, purpose: str) -> str:
        """A value that is set, and has no unknown variable left in it."""
        value = self.get(key)
        if not value:
            raise self.error(key, f"is not set; set it to {purpose}")
        if variable := _VARIABLE.search(value):
            raise self.error(key, f"uses {variable[0]}, which has no value")
        return value

    def error(self, key: str, problem: str) -> ConfigurationError:
        """An error that says where `key` was set, or where it was looked for."""
        entry = self._properties.get(key)
        if entry and entry.origin:
            where = entry.origin
        elif self.directory is None:
            where = "HADOOP_CONF_DIR is not set"
        else:
            where = f"{self.directory}{'' if self.found_a_file else ' holds no site file'}"
        return ConfigurationError(f"{where}: {key} {problem}")

    def _raw(self, key: str) -> str | None:
        entry = self._properties.get(_RENAMED.get(key, key))
        return entry.value if entry else None

    def _substitute(self, key: str, written: str) -> str:
        text = written
        for _ in range(_MAX_SUBSTITUTIONS):
            match = _VARIABLE.search(text)
            value = self._variable(match[1]) if match else None
            if match is None or value is None:
                return text
            if match[0] in value:
                return written
            text = text[: match.start()] + value + text[match.end() :]
        raise self.error(
            key, f"needs over {_MAX_SUBSTITUTIONS} substitutions; do its variables form a loop?"
        )

    def _variable(self, name: str) -> str | None:
        if match := _ENVIRONMENT_VARIABLE.fullmatch(name):
            value = os.environ.get(match["name"])
            if value is None or (value == "" and match["test"] == ":-"):
                value = match["default"]
        else:
            value = _java_property(name)
        return self._raw(name) if value is None else value


def _java_property(name: str) -> str | None:
    """Those of the JVM's system properties that site files commonly use."""
    match name:
        case "user.name":
            return getpass.getuser()
        case "user.home":
            return str(Path.home())
        case "java.io.tmpdir":
            return "/tmp"
    return None
