{{- $values := .Values.controllerManager }}
{{- $this := list . "controller-manager" $values }}
{{- $health := dict "scheme" "HTTPS" "port" "https" "path" "/healthz" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "federate.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "federate.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "federate.podSpec" $this | nindent 6 }}
      containers:
      - {{ include "federate.container" $this | indent 8 | trim }}
        command: [kube-controller-manager]
        args:
        - --kubeconfig=/etc/federate/hub/kubeconfig
        - --bind-address=0.0.0.0
        - --secure-port=10257
        - --profiling=false
        # Given no signing key it runs no token controller, so members' RBAC gains nothing on the hub.
        - --controllers=namespace,garbagecollector,clusterrole-aggregation,ttl-after-finished
        - --feature-gates=WatchListClient=false
        - --kube-api-qps=500
        - --kube-api-burst=1000
        {{- range $values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 10257}
        {{- include "federate.liveness" $health | nindent 8 }}
        {{- include "federate.readiness" $health | nindent 8 }}
        volumeMounts:
        - {name: hub, mountPath: /etc/federate/hub, readOnly: true}
        - {name: tls, mountPath: /etc/federate/tls, readOnly: true}
      volumes:
      - name: hub
        configMap: {name: {{ include "federate.name" . }}-kubeconfig}
      - name: tls
        {{- include "federate.tlsVolume" $this | nindent 8 }}
