#!/usr/bin/env bash
# Installs or upgrades Ripstop in a virtual environment of its own; the system's Python is untouched.
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "$0")")
root=
source=$(dirname "$here")
action=install
kerberos=false

usage() {
    cat <<'TEXT'
usage: packaging/install.sh [--root DIR] [WHEEL]     install or upgrade, from this checkout or a wheel
       packaging/install.sh [--root DIR] --rollback  return to the release before
       packaging/install.sh [--root DIR] --uninstall keeps the settings, the data and the kernel's rules

--root DIR puts everything below DIR, and leaves apt and systemd alone.
--kerberos also builds the library for a Hadoop cluster with Kerberos. Upgrades keep it.
TEXT
}

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

manages_services() {
    [[ -z $root && -d /run/systemd/system ]]
}

need_packages() {
    local missing=()
    "$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    [[ -n $root ]] || PATH=$PATH:/usr/sbin command -v nft >/dev/null || missing+=(nftables)
    if $kerberos && ! command -v krb5-config >/dev/null; then missing+=(gcc libkrb5-dev python3-dev); fi
    if ((${#missing[@]})); then
        [[ -z $root ]] && command -v apt-get >/dev/null || fail "first install: ${missing[*]}"
        apt-get update -qq
        apt-get install -y --no-install-recommends "${missing[@]}"
    fi
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "needs Python 3.11 or later; name one with PYTHON=/path/to/python3"
}

# Built beside the release in use, which a failure therefore leaves as it is.
build_release() {
    local extras=etcd,kubernetes,web
    if $kerberos; then extras+=,kerberos; fi
    mkdir -p "$home/releases"
    release=$(mktemp -d "$home/releases/$(date -u +%Y%m%d)-XXXX")
    trap 'rm -rf "$release"' EXIT
    chmod 755 "$release"
    "$python" -m venv "$release"
    "$release/bin/pip" install --quiet --disable-pip-version-check \
        --constraint "$here/../requirements.lock" "${source}[$extras]" ||
        fail "cannot install $source; nothing was changed"
    "$release/bin/ripstop" agent --config /dev/null --help >/dev/null
    cp -r "$here/systemd" "$release/systemd"
    trap - EXIT
}

point() {
    ln -sfn "$2" "$home/$1.new"
    mv -T "$home/$1.new" "$home/$1"
}

switch_to() {
    local file text
    [[ ! -L $home/current ]] || point previous "$(readlink "$home/current")"
    point current "$1"
    mkdir -p "$bin" "$units"
    for file in "$home"/current/bin/{ripstop,ripstop-*}; do
        [[ ! -e $file ]] || ln -sfn "$file" "$bin/${file##*/}"
    done
    for file in "$home"/current/systemd/*; do
        text=$(<"$file")
        echo "${text//\/opt\/ripstop/"$home"}" >"$units/${file##*/}"
    done
    if [[ -e $home/current/systemd/$rules ]]; then
        # It does nothing until an agent has saved some rules.
        mkdir -p "${rules_link%/*}"
        ln -sfn "../$rules" "$rules_link"
    else
        rm -f "$units/$rules" "$rules_link"
    fi
    if manages_services; then
        systemctl daemon-reload
        # The kernel goes on enforcing while an agent restarts.
        systemctl try-restart "${services[@]}"
    fi
    echo "$("$bin/ripstop" --version) is installed in $home"
}

remove_old_releases() {
    local old
    for old in "$home"/releases/*; do
        [[ $old -ef $home/current || $old -ef $home/previous ]] || rm -rf "$old"
    done
}

uninstall() {
    local link
    if manages_services; then
        systemctl disable --now "${services[@]}"
    fi
    for link in "$bin"/ripstop*; do
        [[ $(readlink "$link") != "$home"/* ]] || rm "$link"
    done
    rm -f "${services[@]/#/"$units/"}" "$units/$rules" "$rules_link"
    rm -rf "$home"
    if manages_services; then
        systemctl daemon-reload
    fi
}

while (($#)); do
    case $1 in
    --root)
        [[ -n ${2-} ]] || fail "--root needs a folder"
        root=$(realpath -m "$2")
        shift
        ;;
    --kerberos) kerberos=true ;;
    --rollback | --uninstall) action=${1#--} ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    *) source=$(realpath -e "$1") || fail "give a wheel or a checkout" ;;
    esac
    shift
done
[[ -n $root ]] || ((EUID == 0)) || fail "run it as root, or give --root DIR"

python=${PYTHON:-/usr/bin/python3}
home=$root/opt/ripstop
bin=$root/usr/local/bin
units=$root/usr/local/lib/systemd/system
settings=$root/etc/ripstop
services=(ripstop-{controller,agent,up}.service)
rules=ripstop-rules.service
rules_link=$units/multi-user.target.wants/$rules

if [[ -e $root/usr/lib/ripstop/pyvenv.cfg ]]; then
    fail "Ripstop's Debian package is installed; upgrade or remove it with apt"
fi

case $action in
install)
    if "$home/current/bin/python" -c 'import gssapi' 2>/dev/null; then kerberos=true; fi
    need_packages
    build_release
    mkdir -p "$settings/policies"
    [[ -e $settings/ripstop.toml ]] || cp "$here/ripstop.toml" "$settings/"
    switch_to "$release"
    remove_old_releases
    ;;
rollback)
    [[ -d $home/previous ]] || fail "there is no earlier release in $home"
    switch_to "$(readlink "$home/previous")"
    ;;
uninstall) uninstall ;;
esac
