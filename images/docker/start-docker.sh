#!/bin/sh
set -eu

# Containers live outside the cgroup of the sandbox's commands. They get the same bounds, apart from those.
mkdir -p /sys/fs/cgroup/docker
for bound in memory.max pids.max; do
  cat "/sys/fs/cgroup/workload/$bound" >"/sys/fs/cgroup/docker/$bound"
done

exec dockerd --storage-driver overlay2 >/var/log/docker.log 2>&1
