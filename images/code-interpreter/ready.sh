#!/bin/bash
# The template's ready check. It waits here, as starting it again and again would slow the server's start.
for _ in {1..20}; do
  [[ ! -e /run/code-interpreter/ready ]] || exit 0
  sleep 1
done
tail -n 20 /var/log/code-interpreter.log
exit 1
