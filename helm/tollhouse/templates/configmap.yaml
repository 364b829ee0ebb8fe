apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tollhouse.metadata" . | nindent 2 }}
data:
  tollhouse.yaml: |
    {{- include "tollhouse.config" . | nindent 4 }}
