#!/usr/bin/env bash
# The real kube-apiserver and kubectl, from conda-forge, and what the container image downloads.
# With --nodes, also the rest of a cluster. The kubelet and kube-proxy run only in guests.
set -euo pipefail
source tools/install.sh

version=1.34.3

# unpack FOLDER 'PACKAGE…' PROGRAM…
unpack() {
    [[ ! -d $1 ]] || return 0
    command -v micromamba >/dev/null || fail "$3 comes from conda-forge: install micromamba"
    say "unpacking ${*:3} into $1"
    mkdir -p .cache
    work=$(mktemp -d .cache/kubernetes.XXXXXX)
    trap 'rm -rf "$work"' EXIT
    micromamba create --quiet --yes --no-deps --root-prefix "$PWD/$work/root" \
        --prefix "$PWD/$work/env" --override-channels --channel conda-forge $2 >&2
    mkdir "$work/bin"
    (cd "$work/env/bin" && mv "${@:3}" ../../bin)
    mv "$work/bin" "$1"
    rm -r "$work"
}

bash tools/peers/etcd.sh
unpack ".cache/kubernetes-$version" "kubernetes-server=$version kubernetes-client=$version" \
    kube-apiserver kubectl
[[ ${1-} != --nodes ]] || unpack ".cache/kubernetes-nodes-$version" \
    "kubernetes-server=$version kubernetes-node=$version coredns" \
    kubelet kube-proxy kube-controller-manager kube-scheduler coredns
need_packages mmdebstrap debian-archive-keyring binutils
.venv/bin/python -m tests.support.image
