{{- $name := printf "%s-etcd" (include "federate.name" .) }}
{{- $values := .Values.etcd }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- /* Scaled to zero, it is being restored or moved on purpose. */}}
{{- if and .spec.replicas (or $values.external.endpoints (ne (int .spec.replicas) (int $values.replicas))) }}
{{- fail (printf "this hub's data is in an etcd of %d members, which the chart cannot resize or move; keep etcd.replicas and etcd.external as they were" (int .spec.replicas)) }}
{{- end }}
{{- end }}
{{- if not $values.external.endpoints }}
{{- $this := list . "etcd" $values }}
{{- $state := dict "configMapKeyRef" (dict "name" (printf "%s-state" (include "federate.name" .)) "key" "etcd") }}
{{- $podName := dict "fieldRef" (dict "fieldPath" "metadata.name") }}
{{- $self := printf "$(POD_NAME).%s.%s.svc" $name .Release.Namespace }}
{{- $peers := list }}
{{- range include "federate.etcdHosts" . | splitList " " }}
{{- $peers = append $peers (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # Peers must find each other to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - {name: client, port: 2379, targetPort: client}
  - {name: peer, port: 2380, targetPort: peer}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ $name }}
  # No member is ready without a quorum.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "federate.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "federate.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "federate.podSpec" $this | nindent 6 }}
      initContainers:
      - {{ include "federate.initContainer" (list . "prepare-etcd") | indent 8 | trim }}
        args:
        - --tls=/etc/federate/tls
        - --member={{ $self }}
        - --data-dir=/var/lib/etcd/data
        - --state=$(STATE)
        env:
        - {name: POD_NAME, valueFrom: {{ toJson $podName }}}
        - {name: STATE, valueFrom: {{ toJson $state }}}
        volumeMounts:
        - {name: data, mountPath: /var/lib/etcd, readOnly: true}
        - {name: tls, mountPath: /etc/federate/tls, readOnly: true}
      containers:
      - {{ include "federate.container" $this | indent 8 | trim }}
        command: [etcd]
        args:
        - --name=$(POD_NAME)
        - --data-dir=/var/lib/etcd/data
        - --listen-client-urls=https://0.0.0.0:2379
        - --listen-peer-urls=https://0.0.0.0:2380
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --advertise-client-urls=https://{{ $self }}:2379
        - --initial-advertise-peer-urls=https://{{ $self }}:2380
        - --initial-cluster={{ join "," $peers }}
        {{- range list "" "peer-" }}
        - --{{ . }}client-cert-auth
        - --{{ . }}trusted-ca-file=/etc/federate/tls/ca.crt
        - --{{ . }}cert-file=/etc/federate/tls/tls.crt
        - --{{ . }}key-file=/etc/federate/tls/tls.key
        {{- end }}
        - --logger=zap
        - --quota-backend-bytes={{ include "federate.etcdQuota" . }}
        # A member that has lost its volume is removed and added again. The check would refuse that while another is down.
        - --strict-reconfig-check=false
        # Frequent snapshots bound the memory that the raft log holds.
        - --snapshot-count=10000
        {{- range $values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        env:
        - {name: POD_NAME, valueFrom: {{ toJson $podName }}}
        - {name: ETCD_INITIAL_CLUSTER_STATE, valueFrom: {{ toJson $state }}}
        ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
        {{- /* A restart would mend neither a lost quorum nor a full database. */}}
        {{- include "federate.liveness" (dict "port" "metrics" "path" "/health?serializable=true&exclude=NOSPACE") | nindent 8 }}
        {{- /* An upgrade that raises the quota must get past a full database. */}}
        {{- include "federate.readiness" (dict "port" "metrics" "path" "/health?exclude=NOSPACE") | nindent 8 }}
        volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: tls, mountPath: /etc/federate/tls, readOnly: true}
      volumes:
      - name: tls
        {{- include "federate.tlsVolume" $this | nindent 8 }}
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with $values.storage.className }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote $values.storage.size }}}
{{- end }}
