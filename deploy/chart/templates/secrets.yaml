{{- $certificates := include "federate.certificates" . | fromJson }}
# The operator fills in these Secrets. They have no data here, so that no upgrade or sync replaces it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "federate.metadata" (list . "admin") | nindent 2 }}
{{- range $component, $certificate := $certificates }}
{{- if $certificate.signer }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "federate.metadata" (list $ (printf "%s-tls" $component)) | nindent 2 }}
{{- end }}
{{- end }}
