#!/usr/bin/env bash
# wheels.sh ROOT CHECKOUT DIR: what the installer downloads, for a guest, in DIR/changes/wheels.
source "$(dirname "$0")/overlay.sh"
with_checkout "$@"
chroot "$root" sh -ec '
    python3 -m venv /tmp/venv
    /tmp/venv/bin/pip wheel --quiet --wheel-dir /wheels --constraint /mnt/requirements.lock \
        "/mnt[etcd,kubernetes,web]" hatchling
    rm /wheels/ripstop-*'
