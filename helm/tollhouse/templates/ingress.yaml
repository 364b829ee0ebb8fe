{{- if .Values.ingress.enabled }}
{{- $host := include "tollhouse.publicHost" . }}
{{- $backend := .Values.tls.enabled | ternary (dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS") dict }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "tollhouse.metadata" . | nindent 2 }}
  {{- with merge dict (.Values.ingress.annotations | default dict) $backend }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if hasPrefix "https://" .Values.publicUrl }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .Values.ingress.tlsSecret | default (include "tollhouse.issuedSecret" .) }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "tollhouse.name" . }}
                port: {name: mcp}
{{- end }}
