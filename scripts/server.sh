# shellcheck shell=bash disable=SC2034 # Sourced by run, stop, install and uninstall, which use the variables.
source packaging/lay_out.sh
source packaging/removal.sh

caller=${SUDO_USER:-root}
installed=/usr/local/bin/space
unit_file=/usr/local/lib/systemd/system/spaceport.service
launch_file=/run/spaceport.launch
pid_file=/run/spaceport.pid
log_file=/var/log/spaceport.log

# started_at PID: with its id, this tells a process from a later one that got the same id. Empty once it has ended.
started_at() {
  sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }' || true
}

# Whether the server that `make run` started still runs. Sets server_pid.
server_runs() {
  local started
  [[ -f $pid_file ]] && read -r server_pid started <"$pid_file" &&
    [[ -n $started && $(started_at "$server_pid") == "$started" ]]
}

# stop_server SIGNAL: TERM leaves the sandboxes running, and PWR suspends them first.
stop_server() {
  local deadline=$((SECONDS + 600))
  kill -s "$1" "$server_pid"
  while server_runs; do
    ((SECONDS < deadline)) || kill -KILL "$server_pid"
    sleep 0.1
  done
  rm -f "$pid_file"
}

refuse_beside_service() {
  if has_systemd && [[ -f $unit_file ]]; then
    die "Spaceport is a service here: use systemctl, 'sudo make install' to upgrade it, or 'sudo make uninstall'"
  fi
}

refuse_beside_package() {
  [[ $(dpkg-query -W -f '${db:Status-Status}' spaceport 2>/dev/null) != installed ]] ||
    die "Spaceport is a package here: use systemctl, 'make package' and apt to upgrade it, or 'sudo apt remove spaceport'"
}

# wait_until_ready RUNS LOG: commands that say whether the server runs, and print the last N lines of its log.
wait_until_ready() {
  local url reply message shown=""
  while "$1"; do
    # A file that is older than this start may name another server's address. A new one is empty at first.
    if [[ ! $launch_file -nt $data_dir/connection.json ]] &&
      url=$(jq -r '.api_url // empty' "$data_dir/connection.json" 2>/dev/null) && [[ -n $url ]]; then
      # The probe carries no key, so a private authority's certificate need not hold it up.
      reply=$(curl --silent --insecure --noproxy '*' --max-time 10 --fail-with-body --write-out '\n%{errormsg}' \
        "$url/readyz") && return
      if [[ $reply == *'"runtime":"'* ]]; then
        echo "    The server runs, but has too little disk for new sandboxes. See \`space doctor\`." >&2
        return
      fi
      message=$(jq -r 'first(.. | .message? | strings)' <<<"$reply" 2>/dev/null || true)
      [[ -n $message ]] || message="waiting for $url: $(sed -nE '$ { s/ after [0-9]+ m[a-z]*//; p }' <<<"$reply")"
    else
      message=$("$2" 1)
    fi
    if [[ -n $message && $message != "$shown" ]]; then
      echo "    $message" >&2
      shown=$message
    fi
    sleep 0.3
  done
  "$2" 15 >&2
  die "the server ended; the lines above are the end of its log"
}

# As the caller, since root must not follow links in a user's home.
share_connection() {
  # shellcheck disable=SC2016 # The caller's shell expands these.
  runuser -u "$caller" -- sh -c 'umask 077 && mkdir -p "$HOME/.config/spaceport" && cd "$HOME/.config/spaceport" &&
    rm -f connection.json && cat >connection.json' <"$data_dir/connection.json"
}

# welcome LAST_LINE
welcome() {
  share_connection

  step "Running a first command in a new sandbox"
  # shellcheck disable=SC2016 # The guest expands it.
  runuser -u "$caller" -- env -i HOME="$(getent passwd "$caller" | cut -d: -f6)" \
    ${SSL_CERT_FILE:+"SSL_CERT_FILE=$SSL_CERT_FILE"} \
    "$installed" run -- sh -c 'echo "Hello from a sandbox, on its own kernel: $(uname -sr)"' </dev/null ||
    die "the server runs, but a first command failed. For a private authority's certificate, set SSL_CERT_FILE"

  cat <<END

Spaceport is running at $(jq -r .api_url "$data_dir/connection.json"). Next, with no sudo:

  space run -- python3 -c 'print(6*7)'    one command in a new sandbox
  space create --name box                 a sandbox that stays
  space shell box                         a terminal in it
  eval "\$(space env)"                     point the SDKs and curl at this server

$1
END
  # It is for a host with neither KVM nor gVisor, or a data folder that began so.
  "$installed" doctor --json | jq -r '.checks[] | select(.name == "runtime" and .verdict != "ok") | "\nWARNING: " + .message' >&2 || true
}
