{{/* Fit for a Service, whose name begins with a letter and has no dot, and short enough for every suffix. */}}
{{- define "federate.name" -}}
{{ regexReplaceAll "^[0-9]" .Release.Name "federate-${0}" | replace "." "-" | trunc 40 | trimAll "-" }}
{{- end }}

{{/* The templates below that take a list take the root context and a component's name. */}}
{{- define "federate.selector" -}}
app.kubernetes.io/name: federate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "federate.metadata" -}}
{{- $root := first . -}}
name: {{ include "federate.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "federate.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Also takes the component's values, and last, any text that must restart its pods by changing. */}}
{{- define "federate.podMetadata" -}}
labels:
  {{- include "federate.selector" . | nindent 2 }}
{{- $annotations := deepCopy (index . 2).podAnnotations }}
{{- range slice . 3 }}
{{- $_ := set $annotations "checksum/config" (sha256sum .) }}
{{- end }}
{{- with $annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "federate.podSpec" -}}
{{- $values := (first .).Values -}}
# Only the operator talks to the host cluster.
automountServiceAccountToken: {{ eq (index . 1) "operator" }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- range $field, $id := $values.runAs }}
  {{- if $id }}
  {{ $field }}: {{ int64 $id }}
  {{- end }}
  {{- end }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - weight: 100
      podAffinityTerm:
        topologyKey: {{ . }}
        labelSelector:
          matchLabels:
            {{- include "federate.selector" $ | nindent 12 }}
    {{- end }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Also takes the component's values. */}}
{{- define "federate.container" -}}
{{- $root := first . -}}
{{- $values := index . 2 -}}
name: {{ index . 1 }}
image: {{ $values.image | default (printf "federate:%s" $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- if eq (index . 1) "apiserver" }}
    # The image's binary has this file capability, and Linux refuses to run it if that cannot be granted.
    add: [NET_BIND_SERVICE]
    {{- end }}
{{- end }}

{{/* An init container that runs `federate hosted` with the given name, against etcd. */}}
{{- define "federate.initContainer" -}}
{{- $root := first . -}}
{{- $values := dict "image" ($root.Values.initImage | default $root.Values.controller.image) "resources" $root.Values.operator.resources -}}
{{ include "federate.container" (append . $values) }}
command:
- federate
- hosted
- {{ index . 1 }}
- --log-format={{ $root.Values.controller.logFormat }}
- --hosts={{ include "federate.etcdHosts" $root | replace " " "," }}
{{- end }}

{{/* Takes an HTTP action. Five minutes to start cover a large database. */}}
{{- define "federate.liveness" -}}
startupProbe: {httpGet: {{ toJson . }}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
livenessProbe: {httpGet: {{ toJson . }}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{- define "federate.readiness" -}}
readinessProbe: {httpGet: {{ toJson . }}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 3}
{{- end }}

{{/* The host names of etcd's pods, joined by spaces. */}}
{{- define "federate.etcdHosts" -}}
{{- $name := printf "%s-etcd" (include "federate.name" .) -}}
{{- range $number := until (int .Values.etcd.replicas) -}}
{{ if $number }} {{ end }}{{ $name }}-{{ $number }}.{{ $name }}.{{ $.Release.Namespace }}.svc
{{- end -}}
{{- end }}

{{- define "federate.apiHost" -}}
{{ include "federate.name" . }}-apiserver.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The address that users get. */}}
{{- define "federate.url" -}}
{{ .Values.gateway.url | default .Values.apiServer.url }}
{{- end }}

{{/*
Two fifths of etcd's volume, in bytes, since defragmenting writes a second copy and the log needs room too. etcd advises
against more than 8 GiB.
*/}}
{{- define "federate.etcdQuota" -}}
{{- $size := .Values.etcd.storage.size -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $bytes := mul (regexFind "^[0-9]+" $size) (get $units (regexFind "[A-Za-z]+$" $size)) -}}
{{- min (div (mul $bytes 2) 5) 8589934592 -}}
{{- end }}
