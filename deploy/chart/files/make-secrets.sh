#!/bin/bash
# Makes each Secret that is named, unless it is there. Kubernetes refuses to create one twice, so none is ever replaced.
#   KEYS_SECRET      gets a master key and an operator's key
#   PASSWORD_SECRET  gets the bundled database's password
set -euo pipefail
account=/var/run/secrets/kubernetes.io/serviceaccount
host=$KUBERNETES_SERVICE_HOST
[[ $host != *:* ]] || host=[$host]

# create NAME FIELDS: the fields are JSON, and stay out of the list of processes.
create() {
  local reply
  reply=$(curl --silent --show-error --noproxy '*' --max-time 60 --cacert "$account/ca.crt" \
    --header @<(echo "Authorization: Bearer $(<"$account/token")") --header 'Content-Type: application/json' \
    --data @<(echo "{\"metadata\": {\"name\": \"$1\"}, \"stringData\": {$2}}") \
    "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$(<"$account/namespace")/secrets")
  echo "$reply" | jq -r --arg name "$1" '
    if .kind == "Secret" then "made \($name)" elif .reason == "AlreadyExists" then "kept \($name)" else error(.message) end'
}

random_hex() {
  od --address-radix=n --read-bytes=20 --format=x1 /dev/urandom | tr -d ' \n'
}

master_key=$(head --bytes=32 /dev/urandom | base64)
operator_key=spk_$(random_hex)
password=$(random_hex)
[[ -z ${KEYS_SECRET:-} ]] || create "$KEYS_SECRET" "\"master-key\": \"$master_key\", \"operator-key\": \"$operator_key\""
[[ -z ${PASSWORD_SECRET:-} ]] || create "$PASSWORD_SECRET" "\"password\": \"$password\""
