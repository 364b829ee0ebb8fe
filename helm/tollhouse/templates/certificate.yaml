{{- if .Values.certManager.enabled }}
{{- $names := include "tollhouse.serviceHosts" . | fromJsonArray }}
{{- if .Values.publicUrl }}{{ $names = list (include "tollhouse.publicHost" .) }}{{ end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tollhouse.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "tollhouse.issuedSecret" . }}
  dnsNames:
    {{- concat $names .Values.certManager.extraDnsNames | uniq | toYaml | nindent 4 }}
  issuerRef:
    {{- toYaml .Values.certManager.issuerRef | nindent 4 }}
{{- end }}
