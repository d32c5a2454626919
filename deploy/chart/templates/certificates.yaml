{{- range $component, $certificate := include "federate.certificates" . | fromJson }}
{{- if $certificate.issuerRef }}
{{- $addresses := list }}
{{- $names := list }}
{{- range $certificate.hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $names = append $names . }}
{{- end }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "federate.metadata" (list $ $component) | nindent 2 }}
spec:
  secretName: {{ $certificate.secret }}
  issuerRef: {{ toJson $certificate.issuerRef }}
  commonName: {{ quote $certificate.user }}
  duration: {{ mul 24 $.Values.certificates.days }}h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  usages: [digital signature, client auth{{ if $certificate.hosts }}, server auth{{ end }}]
  {{- if $certificate.hosts }}
  dnsNames: {{ toJson $names }}
  ipAddresses: {{ toJson $addresses }}
  {{- end }}
{{- end }}
{{- end }}
