apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
data:
  portico.yaml: |
    {{- merge (include "portico.ownConfig" . | fromYaml) .Values.config | toYaml | nindent 4 }}
  {{- with .Values.lock }}
  portico.lock: {{ toJson . }}
  {{- end }}
