"""Who a podman container is to the policy."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from ripstop.integrations.containers.labels import (
    BadLabel,
    Identity,
    ReservedLabel,
    identity_of,
    usable,
)
from ripstop.integrations.podman.storage import PodmanError, Storage

_LABEL_FLAG = re.compile(r"--label|-[ditPq]*l")
_JOINED_LABEL = re.compile(r"(?:--label=|-[ditPq]*l=?)(.+)")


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
    try:
        return identity_of(record["name"], labels, from_image, from_flags)
    except ReservedLabel as error:
        raise PodmanError(f"{error}, or give it yourself with --label") from None
    except BadLabel as error:
        raise PodmanError(str(error)) from None


def labels_in_flags(words: Sequence[str]) -> set[tuple[str, str]]:
    """Those on the command line that made the container."""
    texts = [word for flag, word in pairwise(words) if _LABEL_FLAG.fullmatch(flag)]
    texts += [found[1] for word in words if (found := _JOINED_LABEL.fullmatch(word))]
    return {(key, value) for key, _, value in (text.partition("=") for text in texts)}
