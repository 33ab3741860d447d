#!/usr/bin/env bash
# Real SSH servers, unpacked and not installed: their packages would start services. And nmap.
set -euo pipefail
source tools/install.sh

need_packages openssh-client libwrap0 libtomcrypt1 libtommath1 nmap
unpack_packages .cache/ssh openssh-server dropbear-bin
