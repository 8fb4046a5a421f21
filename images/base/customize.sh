#!/bin/bash
# Runs inside the new root, once its packages are installed.
set -euo pipefail

# Nothing of the machine that built it stays. The agent writes the names after each restore.
echo sandbox >/etc/hostname
printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >/etc/hosts
rm -f /etc/resolv.conf /etc/machine-id /etc/apt/apt.conf.d/99mmdebstrap
touch /etc/resolv.conf
sed -i -E 's#://[^/ ]*@#://#' /etc/apt/sources.list
find /var/log -type f -delete
echo 'Acquire::Languages "none";' >/etc/apt/apt.conf.d/no-languages

useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
chmod 755 /home/user
# Without !fqdn, each sudo first waits for a look-up of the host's name.
printf 'Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# The sandbox is the environment: packages may go straight into it, as root or as `user`.
cat >/etc/pip.conf <<'END'
[global]
break-system-packages = true
root-user-action = ignore
disable-pip-version-check = true
END
mkdir -p /code /usr/local/lib/node_modules
find /code /usr/local -type d -exec chmod 00777 {} +

# Clients run each command in a login shell. These start no process, and keep the PATH that they were given.
cat >/etc/profile <<'END'
if [ -n "${PS1-}" ] && [ -n "${BASH-}" ] && [ "$BASH" != /bin/sh ]; then
  . /etc/bash.bashrc
fi
for script in /etc/profile.d/*.sh; do
  if [ -r "$script" ]; then . "$script"; fi
done
unset script
END
sed -i '/^mesg /d' /root/.profile
