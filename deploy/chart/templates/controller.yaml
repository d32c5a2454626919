{{- $name := printf "%s-controller" (include "federate.name" .) }}
{{- $values := .Values.controller }}
{{- $this := list . "controller" $values }}
{{- $dns := .Values.dns }}
{{- $tunnel := .Values.tunnel }}
{{- $embedded := eq $dns.provider "embedded" }}
# It has no rights in the host cluster. Clouds tie their own credentials to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
  annotations: {{ toJson $values.serviceAccountAnnotations }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # Metrics matter most while the hub is down, when pods may not be ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - {name: metrics, port: 9470, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" (list . "gateway") | nindent 2 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - name: https
    port: 6443
    targetPort: gateway
    {{- with .Values.gateway.service.nodePort }}
    nodePort: {{ . }}
    {{- end }}
{{- if $tunnel.url }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" (list . "tunnel") | nindent 2 }}
  annotations: {{ toJson $tunnel.service.annotations }}
spec:
  type: {{ $tunnel.service.type }}
  # Agents must get through while the hub's API server is down, when the controllers are not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  - name: tunnel
    port: 443
    targetPort: tunnel
    {{- with $tunnel.service.nodePort }}
    nodePort: {{ . }}
    {{- end }}
{{- end }}
{{- if $embedded }}
{{- $isMixed := and (eq $dns.service.type "LoadBalancer") (gt (len $dns.service.protocols) 1) }}
{{- $hasBoth := get $dns.service.annotations "service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener" | eq "true" }}
{{- if and $isMixed .Release.IsInstall (contains "-eks-" .Capabilities.KubeVersion.Version) (not $hasBoth) }}
{{- fail "EKS would give the DNS Service no load balancer, since it has both UDP and TCP; set dns.service, as docs/operations.md describes" }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "federate.metadata" (list . "dns") | nindent 2 }}
  annotations: {{ toJson $dns.service.annotations }}
spec:
  type: {{ $dns.service.type }}
  selector:
    {{- include "federate.selector" $this | nindent 4 }}
  ports:
  {{- range $dns.service.protocols }}
  - {name: dns-{{ lower . }}, port: 53, protocol: {{ . }}, targetPort: dns-{{ lower . }}}
  {{- end }}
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
      {{- include "federate.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "federate.podSpec" $this | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
      - {{ include "federate.container" $this | indent 8 | trim }}
        command: [federate, run]
        args:
        - --kubeconfig=/etc/federate/hub/kubeconfig
        - --listen=:9470
        - --gateway-listen=:6443
        # The API server's own files, so that both addresses trust the same clients and are trusted by them.
        - --gateway-tls-cert-file=/etc/federate/gateway/tls.crt
        - --gateway-tls-key-file=/etc/federate/gateway/tls.key
        - --gateway-client-ca-file=/etc/federate/gateway/ca.crt
        - --gateway-proxy-cert-file=/etc/federate/proxy/tls.crt
        - --gateway-proxy-key-file=/etc/federate/proxy/tls.key
        - {{ printf "--gateway-url=%s" (include "federate.url" .) | toJson }}
        {{- if $tunnel.url }}
        - --tunnel-listen=:8443
        - --tunnel-peer-ip=$(POD_IP)
        - --tunnel-key-file=/etc/federate/tunnel/tunnel.key
        - {{ printf "--tunnel-url=%s" $tunnel.url | toJson }}
        {{- with $tunnel.agentImage | default $values.image }}
        - {{ printf "--agent-image=%s" . | toJson }}
        {{- end }}
        {{- end }}
        - --default-placement={{ $values.defaultPlacement }}
        {{- with $values.federationName }}
        - --federation-name={{ . }}
        {{- end }}
        {{- if ne $values.logFormat "text" }}
        - --log-format={{ $values.logFormat }}
        {{- end }}
        - --dns-provider={{ $dns.provider }}
        {{- range $flag, $value := dict "zone-name" $dns.zoneName "zone-id" $dns.zoneId "suffix" $dns.suffix "ttl" $dns.ttl "server" $dns.server "project" $dns.project }}
        {{- with $value }}
        - {{ printf "--dns-%s=%s" $flag . | toJson }}
        {{- end }}
        {{- end }}
        {{- range $dns.resolvers }}
        - {{ printf "--dns-resolver=%s" . | toJson }}
        {{- end }}
        {{- range $dns.nameServers }}
        - --dns-name-server={{ . }}
        {{- end }}
        {{- if $embedded }}
        - --dns-listen=:1053
        # kube-proxy sends a UDP flow to the same pod until that is not ready, which takes its probe up to 8 s.
        - --shutdown-delay=15s
        {{- else }}
        # Time for the gateway's Service to drop this pod.
        - --shutdown-delay=5s
        {{- end }}
        {{- if $dns.tsigSecret }}
        - --dns-tsig-key-file=/etc/federate/tsig/tsig.key
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        {{- $env := $values.env }}
        {{- if $tunnel.url }}
        {{- $env = append $env (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
        {{- end }}
        {{- with $env }}
        env: {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 9470}
        - {name: gateway, containerPort: 6443}
        {{- if $tunnel.url }}
        - {name: tunnel, containerPort: 8443}
        {{- end }}
        {{- if $embedded }}
        - {name: dns-udp, containerPort: 1053, protocol: UDP}
        - {name: dns-tcp, containerPort: 1053, protocol: TCP}
        {{- end }}
        {{- include "federate.liveness" (dict "port" "metrics" "path" "/healthz") | nindent 8 }}
        {{- /* A DNS server is ready when it can answer, which it still can while the hub is down. */}}
        {{- include "federate.readiness" (dict "port" "metrics" "path" (ternary "/readyz/dns" "/readyz" $embedded)) | nindent 8 }}
        volumeMounts:
        - {name: hub, mountPath: /etc/federate/hub, readOnly: true}
        - {name: hub-tls, mountPath: /etc/federate/tls, readOnly: true}
        - {name: gateway-tls, mountPath: /etc/federate/gateway, readOnly: true}
        - {name: proxy-tls, mountPath: /etc/federate/proxy, readOnly: true}
        {{- if $tunnel.url }}
        - {name: tunnel, mountPath: /etc/federate/tunnel, readOnly: true}
        {{- end }}
        {{- if $dns.tsigSecret }}
        - {name: tsig, mountPath: /etc/federate/tsig, readOnly: true}
        {{- end }}
        {{- range $values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
      volumes:
      - name: hub
        configMap: {name: {{ include "federate.name" . }}-kubeconfig}
      - name: hub-tls
        {{- include "federate.tlsVolume" $this | nindent 8 }}
      - name: gateway-tls
        {{- include "federate.tlsVolume" (list . "apiserver") | nindent 8 }}
      - name: proxy-tls
        {{- include "federate.tlsVolume" (list . "proxy") | nindent 8 }}
      {{- if $tunnel.url }}
      - name: tunnel
        secret: {secretName: {{ $tunnel.keySecret | default (printf "%s-tunnel-key" (include "federate.name" .)) | quote }}}
      {{- end }}
      {{- with $dns.tsigSecret }}
      - name: tsig
        secret: {secretName: {{ quote . }}}
      {{- end }}
      {{- range $values.extraVolumes }}
      - {{ toJson . }}
      {{- end }}
