#!/usr/bin/env bash
# installed.sh ROOT CHECKOUT DIR: runs the installer in a guest's root folder, at native speed.
# What it wrote is left in DIR/changes.
source "$(dirname "$0")/overlay.sh"
online "$@"
chroot "$root" /mnt/packaging/install.sh >/dev/null
