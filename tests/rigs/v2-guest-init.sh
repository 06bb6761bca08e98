#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the guest that v2-guest.sh boots.
/bin/busybox --install -s /bin
for module in /mod/*.ko; do insmod "$module"; done

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mount -t tmpfs shm /host/dev/shm
mount -t tmpfs run /host/run
ln -s /proc/self/fd /host/dev/fd
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mkdir /host/run/job /host/run/tmp
mount -t 9p -o $options job /host/run/job
mount -t ext4 /host/dev/vda /host/run/tmp
chmod 1777 /host/run/tmp
mkswap /host/dev/vdb >/dev/null
swapon /host/dev/vdb
ip link set lo up
hostname localhost

top=/host/sys/fs/cgroup
# The kernel hands on, as a variable, each part of its command line that it does not know.
if [ "${cgroups:-}" = v1 ]; then
    mount -t tmpfs -o mode=755 cgroups $top
    for controllers in cpu,cpuacct devices memory pids; do
        mkdir $top/$controllers
        mount -t cgroup -o $controllers cgroup $top/$controllers
    done
else
    mount -t cgroup2 cgroup2 $top
    echo '+cpu +cpuset +io +memory +pids' >$top/cgroup.subtree_control
fi

chroot /host /bin/bash /run/job/command </host/dev/null >>/host/run/job/output 2>&1
echo $? >/host/run/job/status
poweroff -f
