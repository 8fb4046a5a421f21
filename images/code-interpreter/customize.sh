#!/bin/bash
# Runs inside the new root, once its packages are installed. Whatever is done here, no guest has to do.
set -euo pipefail
cd /opt/code-interpreter

gcc -shared -fPIC -O2 -Wall -Werror -o reseed_openssl.node reseed_openssl.c
python3 -m compileall -q code_interpreter

list_fonts='import matplotlib.font_manager'
python3 -c "$list_fonts"
runuser -u user -- env HOME=/home/user python3 -c "$list_fonts"

# Debian's pandas and SciPy crash with NumPy 2, which pip would install for the sake of many a package.
# pip reads /usr/pip.conf only outside a virtual environment.
echo 'numpy<2' >constraints.txt
printf '[install]\nconstraint = %s\n' "$PWD/constraints.txt" >/usr/pip.conf

find /var/log -type f -delete
