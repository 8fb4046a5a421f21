{{/* A server for a trial. Takes a dict of root, component, port, and the container's own part as YAML. */}}
{{- define "spaceport.bundled" -}}
{{- $component := list .root .component -}}
{{- $values := (index .root.Values .component).bundled -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "spaceport.metadata" $component | nindent 2 }}
spec:
  selector:
    {{- include "spaceport.selector" $component | nindent 4 }}
  ports:
    - port: {{ .port }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "spaceport.metadata" $component | nindent 2 }}
spec:
  serviceName: {{ include "spaceport.name" .root }}-{{ .component }}
  selector:
    matchLabels:
      {{- include "spaceport.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spaceport.selector" $component | nindent 8 }}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      # The user of PostgreSQL's image. A volume's modes are changed only once, since PostgreSQL minds them.
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: {{ .component }}
          image: {{ quote $values.image }}
          imagePullPolicy: IfNotPresent
          resources: {{ toJson $values.resources }}
          envFrom:
            - secretRef: {name: {{ include "spaceport.name" .root }}-{{ .component }}}
          {{- .container | nindent 10 }}
          ports:
            - containerPort: {{ .port }}
          securityContext:
            {{- include "spaceport.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote $values.size }}}}
{{- end -}}
