{{/*
Every certificate of the release, as JSON by its component. `signer` is set if the operator issues it, and `issuerRef`
if cert-manager does. The gateway serves with the API server's certificate, so that one has the names of both.
*/}}
{{- define "federate.certificates" -}}
{{- $local := list "localhost" "127.0.0.1" -}}
{{- $outside := (urlParse .Values.apiServer.url).hostname -}}
{{- $gateway := list (printf "%s-gateway.%s.svc" (include "federate.name" .) .Release.Namespace) (urlParse (include "federate.url" .)).hostname -}}
{{- $hosts := concat $local (list (include "federate.apiHost" .) $outside) $gateway .Values.apiServer.extraHosts -}}
{{- $wanted := dict
  "apiserver" (list "hub" "kube-apiserver" (uniq $hosts))
  "admin" (list "hub" "federate:admin" list)
  "controller" (list "hub" "federate:controller" list)
  "controller-manager" (list "hub" "system:kube-controller-manager" list)
  "proxy" (list "proxy" "federate:gateway" list) -}}
{{- if not .Values.etcd.external.endpoints -}}
  {{- $_ := set $wanted "etcd" (list "etcd" "etcd" (concat $local (include "federate.etcdHosts" . | splitList " "))) -}}
  {{- $_ := set $wanted "etcd-client" (list "etcd" "kube-apiserver" list) -}}
{{- end -}}
{{- $all := dict -}}
{{- range $component, $request := $wanted -}}
  {{- /* The proxy authority has no values, so the operator always issues its certificate. */ -}}
  {{- $source := get $.Values.certificates (first $request) | default dict -}}
  {{- $certificate := dict "user" (index $request 1) "hosts" (last $request) -}}
  {{- if $source.secretPrefix -}}
    {{- $_ := set $certificate "secret" (printf "%s-%s" $source.secretPrefix $component) -}}
  {{- else if $source.issuerRef -}}
    {{- $_ := set $certificate "secret" (printf "%s-%s-cert" (include "federate.name" $) $component) -}}
    {{- $_ := set $certificate "issuerRef" $source.issuerRef -}}
  {{- else -}}
    {{- $_ := set $certificate "secret" (printf "%s-%s-tls" (include "federate.name" $) $component) -}}
    {{- $_ := set $certificate "signer" (first $request) -}}
  {{- end -}}
  {{- $_ := set $all $component $certificate -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* The volume source of one component's certificate. The kubelet starts no container until these keys exist. */}}
{{- define "federate.tlsVolume" -}}
secret:
  secretName: {{ (get (include "federate.certificates" (first .) | fromJson) (index . 1)).secret | quote }}
  items:
  {{- range list "ca.crt" "tls.crt" "tls.key" }}
  - {key: {{ . }}, path: {{ . }}}
  {{- end }}
{{- end }}
