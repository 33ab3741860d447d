#!/usr/bin/env bash
# root.sh 12|13 DIR: a Debian root folder, with the packages that the guest tests use.
set -euo pipefail

declare -A suites=([12]=bookworm [13]=trixie)
packages=(
    linux-image-amd64 systemd-sysv udev dbus kmod procps busybox-static python3 python3-venv
    iproute2 ifupdown isc-dhcp-client iputils-ping netbase socat tcpdump curl ca-certificates
    openssh-server nftables iptables ipset conntrack wireguard-tools
    ufw firewalld fail2ban python3-systemd
    docker.io docker-compose apparmor podman crun netavark aardvark-dns containernetworking-plugins
)
[[ $1 == 12 ]] || packages+=(docker-cli)

options=(--dpkgopt=force-unsafe-io)
for path in /usr/share/{doc,man,locale} \
    '*/kernel/'{sound,drivers/{gpu,media,scsi,infiniband,iio,usb,staging,net/{wireless,ethernet}}}; do
    options+=("--dpkgopt=path-exclude=$path/*")
done

# The guests boot from a far smaller initramfs than Debian's, so that one is not made.
INITRD=No unshare --mount mmdebstrap --quiet --mode=root --variant=apt "${options[@]}" \
    --include="${packages[*]}" "${suites[$1]}" "$2"
