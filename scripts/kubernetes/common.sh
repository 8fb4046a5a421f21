# shellcheck shell=bash disable=SC2034 # Sourced by the lab's scripts, which use the variables.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

tools=$cache_dir/kubernetes
PATH=$(printf '%s:' "$tools"/*/bin)$tools/debian/usr/bin:$tools/debian/usr/sbin:$PATH

# All addresses are of the ranges for documentation.
hub=192.0.2.1
nodes=(node-a node-b)
declare -A address_of=([node-a]=192.0.2.11 [node-b]=192.0.2.12)
declare -A pods_of=([node-a]=198.51.100.0/25 [node-b]=198.51.100.128/25)
services=203.0.113.0/24

# daemon NAME COMMAND...: it runs until the lab ends.
daemon() {
  "${@:2}" </dev/null >"$LAB/logs/$1.log" 2>&1 &
}

# wait_for WHAT COMMAND...
wait_for() {
  local deadline=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "waited in vain for $1"
    sleep 0.5
  done
}

# Keeps Kubernetes' programs from changing a setting of the host's kernel. The network's are the namespace's own.
guard_kernel_settings() {
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
}
