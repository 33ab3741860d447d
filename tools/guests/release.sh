#!/usr/bin/env bash
# release.sh ROOT INSTALLED CHECKOUT DIR: a disk for /opt/ripstop, with the checkout's present code.
# What the installer wrote elsewhere is on it too, in rest.tar.
source "$(dirname "$0")/overlay.sh"
out=$4
overlay "$2/changes:$1" "$out"
home=$root/opt/ripstop
package=$(chroot "$root" sh -c 'echo /opt/ripstop/releases/*/lib/*/site-packages/ripstop')
rm -r "$root$package"
cp -r "$3/src/ripstop" "$root$package"
cp -r "$3/examples/shop" "$root$package/lab/"
find "$root$package" -name __pycache__ -prune -exec rm -r {} +
chroot "$root" python3 -m compileall -q "$package"
tar -C "$2/changes" --exclude ./opt -cf "$home/rest.tar" .
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$home" "$out/disk.img" 2G >/dev/null
umount "$root"
rm -r "$out"/{merged,changes,work}
