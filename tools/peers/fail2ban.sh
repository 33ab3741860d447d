#!/usr/bin/env bash
# The real fail2ban, unpacked and not installed: its package would start a service.
set -euo pipefail
source tools/install.sh

unpack_packages .cache/fail2ban fail2ban
