#!/usr/bin/env bash
# package.sh ROOT CHECKOUT WHEELS DIR: builds the Debian package in a guest's root folder, at native
# speed, as DIR/ripstop.deb.
source "$(dirname "$0")/overlay.sh"
with_checkout "$1" "$2" "$4"
mount --bind -o ro "$3" "$root/srv"
package=$(PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv chroot "$root" /mnt/packaging/build-deb.sh /tmp)
cp "$root$package" "$4/ripstop.deb"
