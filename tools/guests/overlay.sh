# For the scripts that change a root folder, which they share. Source it first.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin LC_ALL=C.UTF-8
[[ -n ${OWN_MOUNTS-} ]] || OWN_MOUNTS=1 exec unshare --mount bash "$0" "$@"
here=$(dirname "$(readlink -f "$0")")

# overlay LOWER[:LOWER] DIR: shows the lower folders at $root, and keeps the changes in DIR/changes.
overlay() {
    root=$2/merged
    mkdir -p "$root" "$2"/{changes,work}
    mount -t overlay overlay -o "lowerdir=$1,upperdir=$2/changes,workdir=$2/work" "$root"
}

# with_checkout ROOT CHECKOUT DIR: an overlay with it at /mnt, where pip works as on this machine.
with_checkout() {
    local file
    mkdir -p "$3/borrowed"
    for file in /etc/{resolv.conf,hosts,pip.conf,ssl/certs/ca-certificates.crt} "${PIP_CERT-}"; do
        [[ ! -f $file ]] || install -D -m 644 "$file" "$3/borrowed$file"
    done
    overlay "$3/borrowed:$1" "$3"
    mount --bind -o ro "$2" "$root/mnt"
    mount -t proc proc "$root/proc"
    mount -t tmpfs tmpfs "$root/tmp"
    export PIP_NO_CACHE_DIR=1 HOME=/tmp TMPDIR=/tmp
    unset PYTHON PIP_FIND_LINKS
}
