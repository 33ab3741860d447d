#!/usr/bin/env bash
# disk.sh ROOT DIR: a guest's disk, kernel and initramfs, trimmed to boot soon under emulation.
source "$(dirname "$0")/overlay.sh"
out=$2
overlay "$1" "$out"
version=$(ls "$root/lib/modules")

# Every service is off until a test starts it.
units=$root/etc/systemd/system
rm -rf "${units:?}"/*
install -D "$here/daemon.py" "$root/usr/lib/guest/daemon.py"
cat >"$units/guest-daemon.service" <<'UNIT'
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
[Service]
ExecStart=/usr/bin/python3 -IS /usr/lib/guest/daemon.py
Environment=HOME=/root LANG=C.UTF-8
WorkingDirectory=/root
[Install]
WantedBy=sysinit.target
UNIT
mkdir "$units/systemd-udev-trigger.service.d"
cat >"$units/systemd-udev-trigger.service.d/fewer.conf" <<'UNIT'
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add --subsystem-match=block --subsystem-match=net
UNIT
chroot "$root" systemctl --quiet enable guest-daemon networking
chroot "$root" systemctl --quiet mask getty.target ldconfig.service kmod-static-nodes.service \
    {dev-hugepages,dev-mqueue,sys-kernel-{config,debug,tracing},sys-fs-fuse-connections}.mount \
    modprobe@.service proc-sys-fs-binfmt_misc.automount systemd-tmpfiles-clean.timer \
    systemd-{binfmt,firstboot,hwdb-update,journal-catalog-update,logind,random-seed}.service \
    systemd-{sysusers,update-done,update-utmp,update-utmp-runlevel}.service
mkdir -p "$root/etc/systemd/system-generators"
for generator in "$root"/lib/systemd/system-generators/*; do
    [[ $generator == *fstab* || $generator == *podman* ]] ||
        ln -s /dev/null "$root/etc/systemd/system-generators/${generator##*/}"
done
tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
echo guest >"$root/etc/hostname"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
echo 'nameserver 192.0.2.1' >"$root/etc/resolv.conf"
printf 'auto lo\niface lo inet loopback\nsource /etc/network/interfaces.d/*\n' \
    >"$root/etc/network/interfaces"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$out/disk.img" 8G >/dev/null

initramfs=$out/initramfs
mkdir -p "$initramfs"/{dev,root}
cp "$root/bin/busybox" "$initramfs"
{
    echo '#!/busybox sh'
    chroot "$root" modprobe -S "$version" -a --show-depends \
        virtio_{pci,blk,net,console,rng} crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
        while read -r module; do
            xz -dcf "$root$module" >"$initramfs/${module##*/}.ko"
            echo "/busybox insmod /${module##*/}.ko"
        done
    echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /root'
    echo 'exec /busybox switch_root /root /sbin/init'
} >"$initramfs/init"
chmod +x "$initramfs/init"
(cd "$initramfs" && find . | ./busybox cpio -o -H newc >"$out/initrd" 2>/dev/null)

# QEMU boots the bare ELF file, so the guest need not unpack it. The x86 boot header says where it is.
image=$root/boot/vmlinuz-$version
field() { od -An -j "$1" -N "$2" -t "u$2" "$image"; }
dd if="$image" of="$out/packed" status=none iflag=skip_bytes,count_bytes bs=1M \
    skip=$((($(field 0x1f1 1) + 1) * 512 + $(field 0x248 4))) count=$(($(field 0x24c 4) - 4))
zstd -qdc "$out/packed" >"$out/kernel"

umount "$root"
rm -r "$out"/{merged,changes,work,initramfs,packed}
