{{- $name := include "federate.name" . }}
{{- $values := .Values.apiServer }}
{{- $this := list . "apiserver" $values }}
{{- $config := include "federate.apiServerConfig" . }}
{{- $proxy := (include "federate.certificates" . | fromJson).proxy }}
{{- $external := .Values.etcd.external }}
{{- $etcd := $external.endpoints }}
{{- if not $external.endpoints }}
{{- range include "federate.etcdHosts" . | splitList " " }}
{{- $etcd = append $etcd (printf "https://%s:2379" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
data:
  {{- $config | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - name: https
    port: 6443
    targetPort: https
    {{- with $values.service.nodePort }}
    nodePort: {{ . }}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "federate.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "federate.podMetadata" (append $this $config) | nindent 6 }}
    spec:
      {{- include "federate.podSpec" $this | nindent 6 }}
      {{- if not $external.endpoints }}
      initContainers:
      - {{ include "federate.initContainer" (list . "await-etcd") | indent 8 | trim }}
        args: [--tls=/etc/federate/etcd]
        volumeMounts:
        - {name: etcd, mountPath: /etc/federate/etcd, readOnly: true}
      {{- end }}
      containers:
      - {{ include "federate.container" $this | indent 8 | trim }}
        command: [kube-apiserver]
        args:
        - --bind-address=0.0.0.0
        - --secure-port=6443
        - --tls-cert-file=/etc/federate/tls/tls.crt
        - --tls-private-key-file=/etc/federate/tls/tls.key
        - --client-ca-file=/etc/federate/tls/ca.crt
        # The gateway checks a client's certificate, and names its user and groups in these headers.
        - --requestheader-client-ca-file=/etc/federate/proxy/ca.crt
        - --requestheader-allowed-names={{ $proxy.user }}
        - --requestheader-username-headers=X-Remote-User
        - --requestheader-group-headers=X-Remote-Group
        - --authentication-config=/etc/federate/config/authentication.yaml
        - --authorization-mode=ABAC,RBAC
        - --authorization-policy-file=/etc/federate/config/administrators.jsonl
        - --service-account-issuer=https://{{ include "federate.apiHost" . }}
        - --service-account-key-file=/etc/federate/keys/service-account.key
        - --service-account-signing-key-file=/etc/federate/keys/service-account.key
        - --encryption-provider-config=/etc/federate/keys/encryption.json
        - --etcd-servers={{ join "," $etcd }}
        {{- if $external.endpoints }}
        - --etcd-prefix={{ $external.prefix }}
        {{- end }}
        - --etcd-cafile=/etc/federate/etcd/ca.crt
        - --etcd-certfile=/etc/federate/etcd/tls.crt
        - --etcd-keyfile=/etc/federate/etcd/tls.key
        - --service-cluster-ip-range={{ $values.serviceRange }}
        - --service-node-port-range=30000-65535
        - --egress-selector-config-file=/etc/federate/config/egress.yaml
        # No pod looks for the hub through its own `kubernetes` Service.
        - --advertise-address=127.0.0.1
        - --endpoint-reconciler-type=none
        - --allow-privileged=true
        - --profiling=false
        # Time for the Service to drop this pod.
        - --shutdown-delay-duration=5s
        - --shutdown-watch-termination-grace-period=1s
        - --feature-gates=WatchList=false,MutatingAdmissionPolicy=true
        - --runtime-config=admissionregistration.k8s.io/v1beta1=true
        # The hub stores objects for others to run, so it must not act on them, add to them or call their webhooks.
        - --disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ResourceQuota,LimitRanger,ServiceAccount,StorageObjectInUseProtection,DefaultStorageClass,DefaultIngressClass,PersistentVolumeClaimResize,Priority,DefaultTolerationSeconds,RuntimeClass
        {{- if .Values.audit.enabled }}
        - --audit-policy-file=/etc/federate/config/audit.yaml
        - --audit-log-path=-
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 6443}
        {{- /* A restart would not bring etcd back. */}}
        {{- include "federate.liveness" (dict "scheme" "HTTPS" "port" "https" "path" "/livez?exclude=etcd") | nindent 8 }}
        {{- include "federate.readiness" (dict "scheme" "HTTPS" "port" "https" "path" "/readyz") | nindent 8 }}
        volumeMounts:
        {{- range list "config" "tls" "proxy" "keys" "etcd" }}
        - {name: {{ . }}, mountPath: /etc/federate/{{ . }}, readOnly: true}
        {{- end }}
      volumes:
      - name: config
        configMap: {name: {{ $name }}-apiserver}
      - name: tls
        {{- include "federate.tlsVolume" $this | nindent 8 }}
      # Only the authority's certificate, since whoever has the key beside it can act as any user.
      - name: proxy
        secret:
          secretName: {{ quote $proxy.secret }}
          items:
          - {key: ca.crt, path: ca.crt}
      - name: keys
        secret:
          secretName: {{ $name }}-keys
          items:
          - {key: encryption.json, path: encryption.json}
          - {key: service-account.key, path: service-account.key}
      - name: etcd
        {{- if $external.endpoints }}
        secret: {secretName: {{ quote $external.secret }}}
        {{- else }}
        {{- include "federate.tlsVolume" (list . "etcd-client") | nindent 8 }}
        {{- end }}
