{{- $name := include "federate.name" . }}
{{- $values := merge (dict "image" .Values.controller.image) .Values.operator }}
{{- $this := list . "operator" $values }}
{{- $certificates := include "federate.certificates" . | fromJson }}
{{- $requests := list }}
{{- $read := list }}
{{- $written := list (printf "%s-admin" $name) (printf "%s-keys" $name) (printf "%s-authority" $name) (printf "%s-proxy-authority" $name) }}
{{- $needsTunnelKey := and (ne .Values.tunnel.url "") (eq .Values.tunnel.keySecret "") }}
{{- if $needsTunnelKey }}
{{- $written = append $written (printf "%s-tunnel-key" $name) }}
{{- end }}
{{- range $certificates }}
{{- $requests = append $requests (omit . "issuerRef") }}
{{- if .signer }}
{{- $written = append $written .secret }}
{{- else }}
{{- $read = append $read .secret }}
{{- end }}
{{- end }}
{{- $etcdHosts := list }}
{{- if not .Values.etcd.external.endpoints }}
{{- $etcdHosts = include "federate.etcdHosts" . | splitList " " }}
{{- end }}
{{- $release := dict "name" $name "namespace" .Release.Namespace
  "url" (include "federate.url" .) "directUrl" .Values.apiServer.url
  "days" (int .Values.certificates.days) "generation" (int64 .Values.certificates.generation)
  "certificates" $requests "adminSecret" $certificates.admin.secret "needsTunnelKey" $needsTunnelKey
  "etcdHosts" $etcdHosts "etcdSecret" (dig "etcd-client" "secret" "" $certificates) }}
# The operator records here whether etcd has formed. It has no data here, so that no upgrade or sync replaces that.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "federate.metadata" (list . "state") | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
rules:
# For the keys and the authorities, which outlive the release. RBAC cannot limit a create to names.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], verbs: [get, patch], resourceNames: {{ toJson $written }}}
{{- with $read }}
- {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ toJson . }}}
{{- end }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, patch], resourceNames: [{{ $name }}-state]}
# It restarts these for a new authority.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, patch]
  resourceNames: [{{ $name }}-apiserver, {{ $name }}-controller-manager]
{{- if $etcdHosts }}
# It marks these once they hold data.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, patch]
  resourceNames:
  {{- range $number, $_ := $etcdHosts }}
  - data-{{ $name }}-etcd-{{ $number }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # Metrics matter most while it is failing.
  publishNotReadyAddresses: true
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - {name: metrics, port: 9470, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  # Two with different values would undo each other's certificates.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "federate.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "federate.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "federate.podSpec" $this | nindent 6 }}
      serviceAccountName: {{ $name }}-operator
      containers:
      - {{ include "federate.container" $this | indent 8 | trim }}
        command: [federate, hosted, operator]
        args:
        - --listen=:9470
        - --log-format={{ .Values.controller.logFormat }}
        - {{ printf "--release=%s" (toJson $release) | toJson }}
        ports:
        - {name: metrics, containerPort: 9470}
        {{- include "federate.liveness" (dict "port" "metrics" "path" "/healthz") | nindent 8 }}
        {{- include "federate.readiness" (dict "port" "metrics" "path" "/readyz") | nindent 8 }}
