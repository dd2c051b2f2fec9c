#!/bin/bash
# boot.sh IMAGE [FOLDER...]: boots a copy of the Debian system in IMAGE, with systemd as its first process.
# It has namespaces and cgroups of its own, only loopback, and no way to change the kernel's settings.
# It sees this folder as /work, and each FOLDER where it is here. Its first process's pid goes to the file
# `init`, and its cgroups to `cgroups`.
set -e

if [ $$ != 1 ]; then
    own=()
    while IFS=: read -r _ controllers path; do
        if [ -n "$controllers" ]; then kind="-t cgroup -O ${controllers%%,*}"; else kind="-t cgroup2"; fi
        hierarchy=$(findmnt -nfo TARGET $kind) || continue
        own+=("$hierarchy$path/palpatine-test-$$")
        mkdir "${own[-1]}"
        if [ "$controllers" = cpuset ]; then
            echo 1 > "${own[-1]}/cgroup.clone_children"
            for list in cpus mems; do cat "$hierarchy$path/cpuset.$list" > "${own[-1]}/cpuset.$list"; done
        fi
    done < /proc/self/cgroup
    printf '%s\n' "${own[@]}" > cgroups
    findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS > hierarchies
    (
        for cgroup in "${own[@]}"; do echo 0 > "$cgroup/cgroup.procs"; done
        exec unshare --pid --fork --kill-child --mount --net --uts --ipc --cgroup "$0" "$@"
    ) &
    until first=$(cat /proc/$!/task/$!/children) && [ -n "$first" ]; do sleep 0.05; done
    echo $first > init
    trap "kill -KILL $first" TERM
    wait || wait
    find "${own[@]}" -depth -type d -delete
    exit
fi

image=$1; shift
mkdir root upper scratch
mount -t overlay overlay -o "lowerdir=$image/,upperdir=upper,workdir=scratch" root
share() { mkdir -p "root$2"; mount --bind "${@:3}" "$1" "root$2"; }
share . /work
for folder; do share "$folder" "$folder" -o ro; done
# Container runtimes stack overlays on these, which an overlay can't carry.
for name in containers containerd kubelet; do mkdir $name; share $name /var/lib/$name; done

cd root
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
while read -r target type options; do
    mkdir -p ".$target"
    mount -t $type -o $options cgroup ".$target"
done < ../hierarchies
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

echo node > etc/hostname
echo '127.0.0.1 localhost node' > etc/hosts
rm -f etc/systemd/system/{default,multi-user,sockets,timers}.target.wants/* usr/sbin/policy-rc.d
for unit in systemd-{sysctl,binfmt,modules-load,random-seed,pstore,logind}.service getty.target; do
    ln -s /dev/null etc/systemd/system/$unit
done
mkdir old
pivot_root . old
umount -l /old
exec env -i container=palpatine-test /lib/systemd/systemd
