# The controller and the controller manager share this. It names files, which both read again when they are renewed.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "federate.metadata" (list . "kubeconfig") | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: hub
    contexts:
    - name: hub
      context: {cluster: hub, user: hub}
    clusters:
    - name: hub
      cluster:
        server: https://{{ include "federate.apiHost" . }}:6443
        certificate-authority: /etc/federate/tls/ca.crt
    users:
    - name: hub
      user:
        client-certificate: /etc/federate/tls/tls.crt
        client-key: /etc/federate/tls/tls.key
