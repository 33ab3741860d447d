#!/usr/bin/env bash
# installed.sh ROOT CHECKOUT WHEELS DIR: runs the installer in a guest's root folder, at native speed.
# What it wrote is left in DIR/changes.
source "$(dirname "$0")/overlay.sh"
with_checkout "$1" "$2" "$4"
mount --bind -o ro "$3" "$root/srv"
PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv chroot "$root" /mnt/packaging/install.sh >/dev/null
