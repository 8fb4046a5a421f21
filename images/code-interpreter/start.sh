#!/bin/bash
# The template's start command: runs the server as root, and again whenever it ends.
cd /opt/code-interpreter || exit
exec </dev/null >>/var/log/code-interpreter.log 2>&1
while true; do
  # Kernels add the sandbox's variables to these.
  env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root USER=root LOGNAME=root \
    SHELL=/bin/bash LANG=C.UTF-8 /usr/bin/python3 -m code_interpreter
  echo "the server ended with status $?"
  sleep 1
done
