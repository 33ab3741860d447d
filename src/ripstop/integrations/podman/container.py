"""Who a container is to the policy: its name, its namespace and the labels that are its own."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from ripstop.integrations.podman.storage import PodmanError, Storage
from ripstop.messages.names import NAMES_ANNOTATION

_OURS = "ripstop/"
NAMESPACE_LABEL, KEEP_LABEL = "ripstop/namespace", "ripstop/keep"
IGNORED = "ripstop/ignored-labels"
UNUSABLE = "unusable-value"

_KEY = re.compile(r"[A-Za-z0-9_./-]{1,512}")
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,253}")
_TEMPLATE = re.compile(r"\{[{%]|\$")
_MAX_VALUE = 256
_LABEL_FLAG = re.compile(r"--label|-[ditPq]*l")
_JOINED_LABEL = re.compile(r"(?:--label=|-[ditPq]*l=?)(.+)")


class Identity(NamedTuple):
    name: str
    labels: dict[str, str]
    ignored: list[str]
    """The keys of the labels that came with the image."""

    def as_workload(self, namespace: str, aliases: Iterable[str]) -> dict[str, Any]:
        """Part of a WorkloadSpec as JSON. `namespace` is the network's, if it has one."""
        labels = dict(self.labels)
        labels.pop(KEEP_LABEL, None)
        names = dict.fromkeys(filter(_NAME.fullmatch, [self.name, *aliases]))
        annotations = {NAMES_ANNOTATION: ",".join(names), IGNORED: ",".join(self.ignored)}
        return {
            "runtime": "podman",
            "namespace": labels.pop(NAMESPACE_LABEL, namespace or "default"),
            "name": self.name,
            "labels": labels,
            "annotations": {key: value for key, value in annotations.items() if value},
        }


def identify(container_id: str, storage_folder: str) -> Identity:
    storage = Storage(storage_folder)
    record = storage.container(container_id)
    if record.get("pause"):  # it holds a pod's network
        pod = storage.pod(record["pod"])
        return Identity(pod["name"], usable(pod.get("labels") or {}), [])
    labels = record.get("labels") or {}
    image = record.get("rootfsImageID")
    from_image = storage.image_labels(image) if image and labels else set()
    words = record.get("CreateCommand") or []
    from_flags = labels_in_flags(
        list(takewhile(lambda word: word != record.get("RawImageName"), words))
    )
    own = own_labels(labels, from_image, from_flags)
    return Identity(record["name"], usable(own), sorted(usable(labels).keys() - own.keys()))


def own_labels(
    labels: Mapping[str, str],
    from_image: Collection[tuple[str, str]],
    from_flags: Collection[tuple[str, str]],
) -> dict[str, str]:
    """podman stores the image's labels and the user's as one, and an image must grant nothing."""
    own = {
        key: value
        for key, value in labels.items()
        # A value with broken Unicode is mended by podman, and no longer equals the image's.
        if (key, value) in from_flags or not ((key, value) in from_image or "\ufffd" in value)
    }
    # Left out like the others, one of ours could be cancelled by an image that repeats it.
    if doubtful := [key for key in labels if key.startswith(_OURS) and key not in own]:
        raise PodmanError(
            f"the image has the label {doubtful[0]!r}, which only a container may have; "
            "rebuild the image without it, or give it yourself with --label"
        )
    kept = (key.strip() for key in own.get(KEEP_LABEL, "").split(","))
    return own | {key: labels[key] for key in kept if key in labels}


def labels_in_flags(words: Sequence[str]) -> set[tuple[str, str]]:
    """Those on the command line that made the container."""
    texts = [word for flag, word in pairwise(words) if _LABEL_FLAG.fullmatch(flag)]
    texts += [found[1] for word in words if (found := _JOINED_LABEL.fullmatch(word))]
    return {(key, value) for key, _, value in (text.partition("=") for text in texts)}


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
