# What the image's build scripts share. Source it.
export PATH=$PATH:/usr/sbin:/sbin UV_SYSTEM_CERTS=1
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(dirname "$(dirname "$here")")
uv=$checkout/.venv/bin/uv

suite=bookworm
python=3.11
packages=/usr/local/lib/python$python/dist-packages
libraries=/usr/lib/$(uname -m)-linux-gnu
for_image=(--python "$checkout/.venv" --python-version "$python"
    --python-platform "$(uname -m)-manylinux_2_36")

# in_base BASE PROGRAM ARG…: runs one of the base's programs, with the base's libraries.
in_base() {
    "$1$libraries"/ld-linux-*.so.? --library-path "$1$libraries" "${@:2}"
}

# compile BASE LAYER ARG…: the image is read-only, and would otherwise compile at every start.
compile() {
    in_base "$1" "$1/usr/bin/python$python" -IBS \
        -m compileall -qf --invalidation-mode unchecked-hash -s "$2" -p / "${@:3}"
}
