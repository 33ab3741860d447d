#!/usr/bin/env bash
# The real kustomize, helm and actionlint, from conda-forge.
set -euo pipefail
source tools/install.sh

target=.cache/renderers

[[ ! -d $target ]] || exit 0
command -v micromamba >/dev/null || fail "kustomize and helm come from conda-forge: install micromamba"

say "unpacking kustomize, helm and actionlint into $target"
mkdir -p .cache
work=$(mktemp -d .cache/renderers.XXXXXX)
trap 'rm -rf "$work"' EXIT
micromamba create --quiet --yes --no-deps --root-prefix "$PWD/$work/root" --prefix "$PWD/$work/env" \
    --override-channels --channel conda-forge kustomize=5.8.1 kubernetes-helm=4.2.0 actionlint=1.7.12 >&2
mkdir "$work/bin"
mv "$work"/env/bin/{kustomize,helm,actionlint} "$work/bin"
mv "$work/bin" "$target"
