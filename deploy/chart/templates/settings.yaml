apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "spaceport.metadata" (list . "settings") | nindent 2 }}
data:
  config.toml: |
    {{- include "spaceport.settings" . | trim | nindent 4 }}
{{- if not .Values.keys.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "spaceport.metadata" (list . "keys") | nindent 2 }}
  annotations:
    # Nothing in the database or the store can be read without the master key.
    helm.sh/resource-policy: keep
data:
  master-key: {{ include "spaceport.kept" (list . "keys" "master-key" (randBytes 32)) }}
  operator-key: {{ include "spaceport.kept" (list . "keys" "operator-key" (randBytes 32 | sha256sum | trunc 40 | printf "spk_%s")) }}
{{- end }}
