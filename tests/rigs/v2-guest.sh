#!/bin/bash
# Run a command as root in a QEMU guest that has a pure cgroup v2 hierarchy.
#
#   v2-guest.sh COMMAND [ARG...]
#   CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$PWD/tests/rigs/v2-guest.sh cargo test ...
#
# The guest sees the host's root read-only, so the host's programs work, and starts in the current
# folder. $TMPDIR is an empty ext4 disk, so files there fill the page cache as they would on a server.
# The guest has swap, and no network card. The script prints the command's output and exits with its
# status, or with 125 if the guest gave none.
#
# It needs Debian on x86-64, root, e2fsprogs and a past `apt-get update`. It installs nothing: the first
# run unpacks QEMU and a kernel into the cache. The CPU is emulated, so never measure speed here.
#
# Settings: V2_GUEST_CACHE, V2_GUEST_CPUS (2), V2_GUEST_MEMORY_MB (2048), V2_GUEST_TIMEOUT (1800 seconds).
# V2_GUEST_CGROUPS=v1 gives the layout of an older server instead: v1 only, with cpu and cpuacct joined.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARG...]" >&2; exit 2; }
rigs=$(dirname "$(realpath "$0")")
cache=$(realpath -m "${V2_GUEST_CACHE:-$rigs/../../target/v2-guest}")
root=$cache/root
mkdir -p "$cache"

unpack() {
    local kernel packages deb
    rm -rf "$cache/debs" "$root" "$cache/base"
    mkdir -p "$cache/debs" "$root" "$cache"/base/{bin,mod,host}
    cd "$cache/debs"
    # Installing QEMU can make apt remove other packages, so it is only unpacked.
    kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
    mapfile -t packages < <({
        apt-get -s install --no-install-recommends qemu-system-x86 | awk '/^Inst/ {print $2}'
        printf '%s\n' qemu-system-{x86,common,data} seabios busybox-static "$kernel"
    } | sort -u)
    apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}"
    for deb in *.deb; do dpkg-deb -x "$deb" "$root"; done
    cp "$(find "$root" -type f -path '*/bin/busybox')" "$cache/base/bin/"

    local module order=10
    for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk \
        netfs fscache 9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4 overlay; do
        find "$root" \( -name "$module.ko" -o -name "$module.ko.xz" \) \
            -exec cp {} "$cache/base/mod/$((order++))-$module.ko" \;
    done
    cp "$root"/boot/vmlinuz-* "$cache/vmlinuz"
    rm -rf "$cache/debs" "${root:?}"/{boot,lib/modules,usr/lib/modules}
}
(flock 9; [ "$cache/vmlinuz" -nt "$rigs/v2-guest.sh" ] || unpack) 9>"$cache/lock"

job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT
mkdir "$job/share"
cp -r "$cache/base" "$job/initrd.d"
cp "$rigs/v2-guest-init.sh" "$job/initrd.d/init"
(cd "$job/initrd.d" && find . | bin/busybox cpio -o -H newc >../initrd 2>/dev/null)
truncate -s 4G "$job/disk"
truncate -s 1G "$job/swap"
PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q -O ^has_journal "$job/disk"
{
    printf 'export TMPDIR=/run/tmp HOME=/run/tmp CI=%q PATH=%q\n' "${CI:-}" "$PATH"
    printf 'cd %q || exit 125\nexec' "$PWD"
    printf ' %q' "$@"
} >"$job/share/command"

libs=x86_64-linux-gnu
LD_LIBRARY_PATH=$root/usr/lib/$libs:$root/lib/$libs QEMU_MODULE_DIR=$root/usr/lib/$libs/qemu \
    timeout --foreground "${V2_GUEST_TIMEOUT:-1800}" "$root/usr/bin/qemu-system-x86_64" \
    -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" \
    -accel tcg -cpu max -smp "${V2_GUEST_CPUS:-2}" -m "${V2_GUEST_MEMORY_MB:-2048}" \
    -nodefaults -nic none -display none -no-reboot -serial "file:$job/console" \
    -kernel "$cache/vmlinuz" -initrd "$job/initrd" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests cgroups=${V2_GUEST_CGROUPS:-v2}" \
    -drive "file=$job/disk,format=raw,if=virtio,cache=unsafe" \
    -drive "file=$job/swap,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$job/share,mount_tag=job,security_model=none" </dev/null || true

cat "$job/share/output" 2>/dev/null || true
[ -s "$job/share/status" ] && exit "$(cat "$job/share/status")"
echo "v2-guest: no exit status; the console ended with:" >&2
tail -n 30 "$job/console" >&2 || true
exit 125
