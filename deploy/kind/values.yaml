# For `make kind`. The bundled servers are on the control plane, so that either worker can be drained.
image: {tag: kind, pullPolicy: Never}
service: {type: NodePort, controlNodePort: 30080, dataNodePort: 30090}
allowPlainHttp: true # Those ports are published only on this host's loopback.
postgresql:
  bundled: &bundled
    enabled: true
    nodeSelector: {node-role.kubernetes.io/control-plane: ""}
    tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
s3:
  bundled: *bundled
