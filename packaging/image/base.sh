#!/usr/bin/env bash
# base.sh DIR: all that the image needs from the network. DIR/root has Debian's packages and the
# locked Python dependencies, and DIR/tools what builds the wheel.
set -euo pipefail
umask 022
source "$(dirname "$(readlink -f "$0")")/layout.sh"
root=$1/root
mkdir -p "$root"

# Unpacked and never configured, so the image has no package manager and the build needs no root.
mmdebstrap --quiet --mode=chrootless --variant=extract --skip=check/chrootless \
    --include=python$python,libstdc++6,nftables,iptables,ipset,netbase,dash,coreutils \
    --setup-hook='for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1/$d"; done' \
    "$suite" "$root"

stdlib=$root/usr/lib/python$python
find "$root/usr/share/doc" -type f ! -name copyright -delete
find "$root/usr/share" -mindepth 1 -maxdepth 1 ! -name doc -exec rm -r {} +
rm -rf "${root:?}"/{var,dev,etc/apt,etc/resolv.conf,etc/hostname} "$root"/usr/lib/*/{gconv,perl*} \
    "$root"/usr/bin/perl* "$stdlib"/{test,pydoc_data,lib2to3,distutils,sitecustomize.py}
mkdir -p "$root"/{dev,proc,sys,run,tmp,var/lib}
chmod 1777 "$root/tmp"
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >"$root/etc/passwd"
printf 'root:x:0:\nnogroup:x:65534:\n' >"$root/etc/group"

requirements=$("$uv" pip compile --quiet --no-header --no-annotate "${for_image[@]}" \
    --constraint "$checkout/requirements.lock" --extra etcd --extra kubernetes --extra web \
    "$checkout/pyproject.toml")
"$uv" pip install --quiet "${for_image[@]}" --link-mode copy --only-binary :all: \
    --target "$root$packages" --requirements - <<<"$requirements"
rm -rf "$root$packages/bin"
find "$root$packages" -name '*.so' -exec strip --strip-debug {} +
# Bytecode in place of the source, so that a node has half as many files to unpack.
compile "$root" "$root" -b "$stdlib" "$root$packages"
find "$stdlib" "$root$packages" \( -name '*.py' -o -name '*.pyi' \) -delete
"$uv" pip install --quiet --python "$checkout/.venv" --link-mode copy --target "$1/tools" hatchling
