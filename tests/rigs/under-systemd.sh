#!/bin/bash
# Run a script as a service of a real systemd, on a throwaway copy of the root. Only for the guest:
#
#   v2-guest.sh under-systemd.sh SCRIPT [ARG...]
#
# Paths must be absolute. It prints the script's output, and the journal if the script fails.
set -euo pipefail
[ "$(findmnt --noheadings --raw --output SOURCE,FSTYPE /)" = "host 9p" ] || { echo "$0: run it through v2-guest.sh" >&2; exit 2; }
root=$TMPDIR/root
mkdir "$root" "$TMPDIR"/{upper,work}
mount -t overlay -o "lowerdir=/,upperdir=$TMPDIR/upper,workdir=$TMPDIR/work" overlay "$root"
mount -t tmpfs -o mode=755 run "$root/run"
mount --rbind /dev "$root/dev"
mount -t sysfs -o ro sys "$root/sys"

# None of the host's services or packages: they would only slow the emulated CPU down.
rm -rf "$root"/{etc,lib}/systemd/system/*.target.wants "$root/usr/sbin/policy-rc.d"
mount -t tmpfs -o mode=755 dpkg "$root/var/lib/dpkg"
mkdir "$root"/var/lib/dpkg/{info,updates}
tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
printf '#!/bin/bash\nexec%s\n' "$(printf ' %q' "$@")" >"$root/trial"
cat >"$root/etc/systemd/system/trial.service" <<UNIT
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
SuccessAction=exit-force
FailureAction=exit-force

[Service]
Type=oneshot
ExecStart=/bin/bash -c 'bash /trial && touch /passed || journalctl --no-pager --lines=100 --unit="mohair-*"'
StandardOutput=append:/output
UNIT
# Straight to the host, so that it is not lost if the guest runs out of time.
touch "$root/output"
mount --bind /run/job/output "$root/output"

mkdir /sys/fs/cgroup/machine
boot='mount -t proc proc /proc; mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec /lib/systemd/systemd --unit=trial.service --show-status=no'
# Only systemd may enter its cgroup: while another process is there, it can share out no controller.
container=trial unshare --pid --fork --mount sh -ec 'echo 0 >/sys/fs/cgroup/machine/cgroup.procs; exec "$@"' sh \
    unshare --cgroup chroot "$root" sh -ec "$boot" || true
[ -e "$root/passed" ]
