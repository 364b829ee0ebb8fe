{{- if .Values.httpRoute.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "tollhouse.metadata" . | nindent 2 }}
  {{- with .Values.httpRoute.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  parentRefs:
    {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  hostnames: [{{ include "tollhouse.publicHost" . | quote }}]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /}
      # Zero is no timeout: an event stream stays open for as long as its client listens.
      timeouts: {request: 0s}
      backendRefs:
        - name: {{ include "tollhouse.name" . }}
          port: {{ include "tollhouse.servicePort" . }}
{{- end }}
