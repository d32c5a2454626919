{{/* The files that the API server's flags name. */}}
{{- define "federate.apiServerConfig" -}}
authentication.yaml: |
  apiVersion: apiserver.config.k8s.io/v1
  kind: AuthenticationConfiguration
  # The kubelet's probes have no credentials.
  anonymous:
    enabled: true
    conditions: [{path: /livez}, {path: /readyz}]
  {{- with .Values.oidc }}
  {{- if .issuerUrl }}
  jwt:
  - issuer:
      url: {{ toJson .issuerUrl }}
      audiences: [{{ toJson .clientId }}]
      certificateAuthority: {{ toJson .certificateAuthority }}
    claimMappings:
      username: {claim: {{ toJson .usernameClaim }}, prefix: {{ toJson .prefix }}}
      {{- if .groupsClaim }}
      groups: {claim: {{ toJson .groupsClaim }}, prefix: {{ toJson .prefix }}}
      {{- end }}
  {{- end }}
  {{- end }}
# The certificates name no group, and a new hub has no binding for their users. So they get their rights
# from this file, which also keeps an edit of RBAC from locking them out.
administrators.jsonl: |
  {{- range list "federate:admin" "federate:controller" "system:kube-controller-manager" }}
  {{- $everything := dict "user" . "apiGroup" "*" "namespace" "*" "resource" "*" "nonResourcePath" "*" }}
  {{ dict "apiVersion" "abac.authorization.kubernetes.io/v1beta1" "kind" "Policy" "spec" $everything | toJson }}
  {{- end }}
# The hub has no pods, so its proxy for Services could only let its users into the host cluster's network.
egress.yaml: |
  apiVersion: apiserver.k8s.io/v1beta1
  kind: EgressSelectorConfiguration
  egressSelections:
  - name: cluster
    connection:
      proxyProtocol: HTTPConnect
      transport: {uds: {udsName: /dev/null/the-hub-runs-no-pods}}
{{- if .Values.audit.enabled }}
audit.yaml: |
  apiVersion: audit.k8s.io/v1
  kind: Policy
  omitStages: [RequestReceived]
  rules: {{ toJson .Values.audit.rules }}
{{- end }}
{{- end }}
