#!/bin/bash
# Makes the root disk of the `code-interpreter-v1` template, in the folder that holds this file.
# Usage, as root in a mount namespace of its own: build.sh BASE_DISK [DEBIAN_MIRROR]
# The hash of this folder's files names the result in the cache. "I: " starts a line of progress.
set -euo pipefail
export LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022
cd "$(dirname "$0")"

packages=(
  python3-ipykernel python3-jupyter-client python3-tornado esbuild node-acorn
  python3-numpy python3-pandas python3-matplotlib python3-pil python3-scipy python3-sympy python3-sklearn
  python3-seaborn python3-openpyxl python3-requests python3-bs4
)
room_for_packages=1G

inside() {
  env -i PATH="$PATH" LC_ALL="$LC_ALL" HOME=/root DEBIAN_FRONTEND=noninteractive "$(command -v chroot)" root "$@"
}

open_disk() {
  cp --sparse=always "$1" disk
  truncate --size="+$room_for_packages" disk
  resize2fs -f disk
  mkdir root
  mount -o loop,noatime,noinit_itable,nobarrier disk root
  mount -t proc proc root/proc
  mount --rbind /dev root/dev
  mount -t tmpfs tmpfs root/run
}

# The base image names its mirror. The way there is the host's, and stays out of the disk.
install_packages() {
  local file
  apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until Acquire::Check-Date >root/run/apt.conf
  echo 'Acquire::Retries "3"; DPkg::Options:: "--force-unsafe-io"; DPkg::Use-Pty "0";' >>root/run/apt.conf
  # A mirror that is given may have a password, which the base image has left out.
  if [[ -n $1 ]]; then
    printf 'deb %s bookworm main\ndeb %s-security bookworm-security main\n' "$1" "${1%/}" >root/run/sources.list
    echo 'Dir::Etc::SourceList "/run/sources.list";' >>root/run/apt.conf
  fi
  for file in /etc/resolv.conf /etc/hosts /etc/ssl/certs/ca-certificates.crt /etc/apt/auth.conf.d; do
    [[ ! -e $file ]] || mount --bind -o ro "$file" "root$file"
  done
  mount -t tmpfs tmpfs root/var/cache/apt
  mount -t tmpfs tmpfs root/var/lib/apt/lists
  inside apt-get -q -c /run/apt.conf --error-on=any update
  inside apt-get -q -c /run/apt.conf install -y --no-install-recommends "${packages[@]}" |
    awk '{ print }
      /^Need to get/ { print "I: downloading " $4 " " $5 }
      /^Unpacking/ && ++unpacked % 50 == 1 { print "I: unpacking " $2 }
      /^Setting up python3-(numpy|pandas|scipy|matplotlib|sympy) / { print "I: compiling " $3 }
      { fflush() }'
}

install_server() {
  mkdir -p root/opt/code-interpreter
  cp -r code_interpreter node_cells.js reseed_openssl.c start.sh ready.sh root/opt/code-interpreter/
  chmod -R a+rX root/opt/code-interpreter
  inside bash -s <customize.sh
}

close_disk() {
  sync --file-system root
  fstrim root || true
  umount --recursive root
  rmdir root
  chmod -R a+rX .
}

echo "I: copying the base image"
open_disk "$1"
echo "I: finding packages"
install_packages "${2:-}"
echo "I: installing the interpreter"
install_server
close_disk
