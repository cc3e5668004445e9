{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- if not (or $monitor.tokenSecret .Values.tokens.enabled) }}
{{- fail "without tokens.enabled, set serviceMonitor.tokenSecret to a Secret's name and key" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rackwatch.metadata" (list . "pods") | nindent 2 }}
    {{- with $monitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name  # The alert rules expect the job `rackwatch`.
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list . "pods") | nindent 6 }}
  endpoints:
    - port: http
      scheme: {{ include "rackwatch.scheme" . }}
      interval: {{ quote $monitor.interval }}
      authorization:
        credentials: {{ $monitor.tokenSecret | default (dict "name" (include "rackwatch.tokenSecret" .) "key" "prometheus") | toJson }}
      {{- if eq (include "rackwatch.scheme" .) "https" }}
      tlsConfig: {{ merge (dict) $monitor.tlsConfig (dict "serverName" (include "rackwatch.host" .)) | toJson }}
      {{- end }}
{{- end }}
