{{- if .Values.ingress.enabled -}}
{{- $ingress := .Values.ingress -}}
{{- $ports := dict $ingress.apiHost "control" $ingress.domain "data" (printf "*.%s" $ingress.domain) "data" -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "spaceport.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: {{ keys $ports | sortAlpha | toJson }}}
  {{- end }}
  rules:
    {{- range $host, $port := $ports }}
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "spaceport.name" $ }}-api, port: {name: {{ $port }}}}
    {{- end }}
{{- end }}
