# shellcheck shell=bash disable=SC2034 # Sourced by run and stop, which use the variables.
installed=/usr/local/bin/space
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
