{{- define "spaceport.postgresql" -}}
command:
  - sh
  - -ec
  - |
    if [ ! -d /data/postgresql ]; then
      rm -rf /data/new
      echo "$password" >/tmp/password
      initdb --pgdata=/data/new --username=spaceport --pwfile=/tmp/password --auth=scram-sha-256 --encoding=UTF8 --locale=C
      echo "host all all all scram-sha-256" >>/data/new/pg_hba.conf
      mv /data/new /data/postgresql
    fi
    chmod 700 /data/postgresql
    exec postgres -D /data/postgresql -k /tmp -c "listen_addresses=*" -c max_connections=300
readinessProbe:
  exec: {command: [pg_isready, --host=127.0.0.1, --username=spaceport, --dbname=postgres]}
  periodSeconds: 3
  timeoutSeconds: 10
lifecycle:
  # On TERM it would wait for its clients to leave.
  preStop: {exec: {command: [pg_ctl, stop, --pgdata=/data/postgresql, --mode=fast, --no-wait]}}
{{- end -}}

{{- if .Values.postgresql.bundled.enabled -}}
{{ include "spaceport.bundled" (dict "root" . "component" "postgresql" "port" 5432 "container" (include "spaceport.postgresql" .)) }}
{{- end }}
