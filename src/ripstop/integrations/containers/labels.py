"""Who a container is to the policy: its name, its namespace and the labels that are its own."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ripstop.messages.names import NAMES_ANNOTATION

_OURS = "ripstop/"
NAMESPACE_LABEL, KEEP_LABEL = "ripstop/namespace", "ripstop/keep"
IGNORED = "ripstop/ignored-labels"
UNUSABLE = "unusable-value"

# Compose sets the first two on every container, and the same on the images that it builds.
_COMPOSE_NAMES = ("com.docker.compose.project", "com.docker.compose.service")
_COMPOSE_MARKS = ("com.docker.compose.config-hash", "com.docker.compose.container-number")
_KEY = re.compile(r"[A-Za-z0-9_./-]{1,512}")
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,253}")
_TEMPLATE = re.compile(r"\{[{%]|\$")
_MAX_VALUE = 256
_LIKENESS = 0.85


class BadLabel(Exception):
    """With it the container would get another policy than was meant."""


class ReservedLabel(BadLabel):
    def __init__(self, key: str) -> None:
        super().__init__(
            f"the image has the label {key!r}, which only a container may have; "
            "rebuild the image without it"
        )


class Identity(NamedTuple):
    name: str
    labels: dict[str, str]
    ignored: list[str]
    """The keys of the labels that came with the image."""

    def as_workload(self, runtime: str, namespace: str, aliases: Iterable[str]) -> dict[str, Any]:
        """Part of a WorkloadSpec as JSON. `namespace` is the network's, if it has one."""
        labels = dict(self.labels)
        labels.pop(KEEP_LABEL, None)
        names = dict.fromkeys(filter(_NAME.fullmatch, [self.name, *aliases]))
        annotations = {NAMES_ANNOTATION: ",".join(names), IGNORED: ",".join(self.ignored)}
        return {
            "runtime": runtime,
            "namespace": labels.pop(NAMESPACE_LABEL, namespace or "default"),
            "name": self.name,
            "labels": labels,
            "annotations": {key: value for key, value in annotations.items() if value},
        }


def identity_of(
    name: str,
    labels: Mapping[str, str],
    from_image: Collection[tuple[str, str]],
    from_flags: Collection[tuple[str, str]] = (),
) -> Identity:
    """A runtime stores the image's labels and the user's as one, and an image must grant nothing.

    Raises BadLabel.
    """
    own = {
        key: value
        for key, value in labels.items()
        # A value with broken Unicode is mended by the runtime, and no longer equals the image's.
        if (key, value) in from_flags or not ((key, value) in from_image or "\ufffd" in value)
    }
    # Left out like the others, one of ours could be cancelled by an image that repeats it.
    if doubtful := [key for key in labels if key.startswith(_OURS) and key not in own]:
        raise ReservedLabel(doubtful[0])
    if own.get(NAMESPACE_LABEL) == "":
        raise BadLabel(f"the label {NAMESPACE_LABEL} is empty; name a namespace, or leave it out")
    ours = NAMESPACE_LABEL, KEEP_LABEL
    _refuse_misspelt([key for key in own if key.lower().startswith("ripstop")], ours, "the label")
    kept = [key.strip() for key in own.get(KEEP_LABEL, "").split(",")]
    left_out = labels.keys() - own.keys() - set(kept)
    _refuse_misspelt(
        [key for key in kept if key and key not in labels], left_out, f"in {KEEP_LABEL},"
    )
    if own.keys() & _COMPOSE_MARKS:
        kept += _COMPOSE_NAMES
    own |= {key: labels[key] for key in kept if key in labels}
    return Identity(name, usable(own), sorted(usable(labels).keys() - own.keys()))


def _refuse_misspelt(written: Iterable[str], known: Collection[str], where: str) -> None:
    for key in (key for key in written if key not in known):
        # Slow to import, and podman's plugin starts anew for each container.
        from difflib import get_close_matches  # noqa: PLC0415

        if close := get_close_matches(key.lower(), sorted(known), 1, _LIKENESS):
            raise BadLabel(f"{where} {key!r} is unknown; did you mean {close[0]!r}?")


def usable(labels: Mapping[str, str]) -> dict[str, str]:
    """No selector can name an odd key. An odd value gives way, so that `has(key)` stays true."""
    return {
        key: value if _is_usable(value) else UNUSABLE
        for key, value in labels.items()
        if _KEY.fullmatch(key)
    }


def _is_usable(value: str) -> bool:
    is_plain = value.isprintable() and value == value.strip() and not _TEMPLATE.search(value)
    return is_plain and len(value) <= _MAX_VALUE


def labels_in_image(configuration: bytes) -> set[tuple[str, str]]:
    maps = image_fields(configuration, "config", "labels")
    return {(key, value or "") for labels in maps for key, value in labels}


def image_fields(document: bytes, *path: str) -> list[Any]:
    """The values at that path, with each object as a tuple of pairs. Arrays are entered.

    Go merges fields that repeat, in any letter case, so every one of them counts.
    """
    found = [json.loads(document.decode(errors="replace"), object_pairs_hook=tuple)]
    for name in path:
        objects = [one for each in found for one in (each if isinstance(each, list) else [each])]
        pairs = [pair for each in objects if isinstance(each, tuple) for pair in each]
        found = [value for key, value in pairs if key.casefold() == name and value]
    return found
