#!/usr/bin/env bash
# build-deb.sh [DIR]: a package for the Debian release and the architecture that this runs on.
# It holds every Python dependency at its locked version, so installing it downloads none.
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "$0")")
checkout=$(dirname "$here")
out=$(realpath -m "${1-$checkout/dist}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
home=/usr/lib/ripstop
units=$root/usr/lib/systemd/system

# By its full name, so that a new default Python does not take Ripstop's away.
python=$(readlink -f /usr/bin/python3)
"$python" -m venv "$work/installer"
"$python" -m venv --without-pip "$root$home"
"$work/installer/bin/pip" --python "$root$home/bin/python" install --quiet --no-compile \
    --disable-pip-version-check --constraint "$checkout/requirements.lock" \
    "${checkout}[etcd,kubernetes,web]"
upstream=$("$root$home/bin/python" -BIc 'import ripstop; print(ripstop.__version__)')

# Nothing may name the folder in which it was built.
find "$root$home/bin" -type f ! -name 'ripstop*' -delete
sed -i "1c #!$home/bin/python -I" "$root$home"/bin/ripstop*
sed -i '/^command = /d' "$root$home/pyvenv.cfg"
rm -f "$root$home"/lib/*/site-packages/ripstop-*/direct_url.json "$root$home/.gitignore"
"$python" -m compileall -qf --invalidation-mode unchecked-hash -s "$root" -p / "$root$home/lib"

mkdir -p "$root"/{DEBIAN,usr/bin} "$units/multi-user.target.wants"
for command in "$root$home"/bin/ripstop*; do
    ln -sr "$command" "$root/usr/bin/"
done
for unit in "$here"/systemd/*; do
    sed -e "s|/opt/ripstop/current/bin|$home/bin|; s| /opt/ripstop\$||" \
        -e '/rolled back/d; /^ConditionPathExists=\/opt/d' "$unit" >"$units/${unit##*/}"
done
# It does nothing until an agent has saved some rules.
ln -s ../ripstop-rules.service "$units/multi-user.target.wants/"
install -Dm 644 "$here/ripstop.toml" "$root/usr/share/ripstop/ripstop.toml"
install -Dm 644 "$checkout/LICENSE" "$root/usr/share/doc/ripstop/copyright"
install -m 755 "$here"/debian/{preinst,postinst,prerm,postrm} "$root/DEBIAN"

version=$upstream-${REVISION-1}+$(source /etc/os-release && echo "$ID${VERSION_ID-}")
architecture=$(dpkg --print-architecture)
# pip chose the wheels that this C library can run.
libc=$(getconf GNU_LIBC_VERSION)
cat >"$root/DEBIAN/control" <<CONTROL
Package: ripstop
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER-Ripstop <root@localhost>}
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: ${python##*/}, libc6 (>= ${libc#* }), libstdc++6, nftables
Suggests: iptables, ipset
Section: net
Priority: optional
Description: label-based networking and firewalling for Linux clusters
 The ripstop command, and services for one host, an agent and a controller.
 Installing it starts no service and changes no rule.
CONTROL
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

package=$out/ripstop_${version}_$architecture.deb
mkdir -p "$out"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$package" >/dev/null
echo "$package"
