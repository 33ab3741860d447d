#!/usr/bin/env bash
# build.sh BASE REPOSITORY DIR: adds the checkout to what base.sh made, with no network.
# Writes the image's archive, and the manifest that installs it.
set -euo pipefail
umask 022
source "$(dirname "$(readlink -f "$0")")/layout.sh"
base=$1/root
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
layer=$work/layer
share=$layer/usr/share/ripstop

(cd "$checkout" && PYTHONPATH=$1/tools .venv/bin/python -m hatchling build -t wheel -d "$work") \
    >/dev/null 2>&1
"$checkout/.venv/bin/python" -m zipfile --extract "$work"/ripstop-*.whl "$layer$packages"
compile "$base" "$layer" "$layer$packages"

mkdir -p "$share" "$layer/usr/local/bin" "$layer/usr/share/doc/ripstop"
cp "$checkout/LICENSE" "$layer/usr/share/doc/ripstop/copyright"
printf '#!/usr/bin/python%s -I\nfrom ripstop.cli.main import main\nmain()\n' "$python" \
    >"$layer/usr/local/bin/ripstop"
chmod 755 "$layer/usr/local/bin/ripstop"
sed -e 's|/opt/ripstop/current/bin|/opt/ripstop-node|; s|/opt/ripstop$|&-node|' \
    -e 's|nft -f|/opt/ripstop-node/&|' \
    -e '/rolled back/d; /^ConditionPathExists=/d' "$checkout/packaging/systemd/ripstop-rules.service" \
    >"$share/ripstop-node-rules.service"
in_base "$base" "$base/usr/bin/python$python" -IBS "$here/node_files.py" "$base" "$layer" \
    "$packages" "$libraries" >"$work/node.json"
mv "$work/node.json" "$share"

mkdir -p "$3"
version=$(basename "$work"/ripstop-*.whl | cut -d- -f2)
image=$("$checkout/.venv/bin/python" "$here/archive.py" \
    "$3/ripstop-image.tar" "$2:$version" "$base" "$layer")
for part in "$checkout"/deploy/kubernetes/*.yaml "$here/workloads.yaml"; do
    echo ---
    sed "s|image: IMAGE\$|image: $image|" "$part"
done >"$3/ripstop.yaml"
echo "$3/ripstop-image.tar holds $image"
echo "$3/ripstop.yaml installs it"
