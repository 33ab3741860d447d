"""archive.py FILE NAME:VERSION FOLDER…: packs the folders as the layers of an OCI image.

Prints the image's name. Its tag ends in a digest, so that a changed image makes a rolling update.
"""

import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile

OCI = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"


def layer_of(folder):
    """The same files give the same bytes. A registry's client compresses it as it pushes."""
    options = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner"]
    return subprocess.check_output(["tar", "-c", *options, "-C", folder, "."])


def write_image(path, name, folders, entrypoint, *, is_exact_name=False):
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    def file_of(descriptor):
        return "blobs/" + descriptor["digest"].replace(":", "/")

    layers = [blob("layer.v1.tar", layer_of(folder)) for folder in folders]
    config = {
        "os": "linux",
        "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Entrypoint": entrypoint, "Env": [PATH, "LANG=C.UTF-8"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    config = blob("config.v1+json", config)
    if not is_exact_name:
        name += "-" + config["digest"].removeprefix("sha256:")[:12]
    header = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json"}
    manifest = blob("manifest.v1+json", {**header, "config": config, "layers": layers})
    manifest["annotations"] = {
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    }
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    # Docker before 25 reads only this one.
    listed = {"Config": file_of(config), "RepoTags": [name], "Layers": [*map(file_of, layers)]}
    files["manifest.json"] = json.dumps([listed]).encode()
    with tarfile.open(path, "w") as archive:
        for member, data in files.items():
            info = tarfile.TarInfo(member)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return name


if __name__ == "__main__":
    print(write_image(sys.argv[1], sys.argv[2], sys.argv[3:], ["ripstop"]))
