{{- $site := fromYaml .Values.site }}
{{- with $site.Error }}{{ fail (printf "the site file is not YAML: %s" .) }}{{ end }}
{{- $sendsToApi := include "rackwatch.sendsToApi" . }}
{{- if not .Values.tokens.enabled }}
{{- if not (or ($site.server).token_file ($site.server).tokens) }}
{{- fail "without tokens.enabled, the site file needs server.tokens or server.token_file" }}
{{- end }}
{{- if and $sendsToApi (not ($site.agent).token_file) }}
{{- fail "without tokens.enabled, the site file needs agent.token_file" }}
{{- end }}
{{- end }}
{{- if and (include "rackwatch.sendsToKafka" .) (not ($site.kafka).brokers) }}
{{- fail "with agent.to: kafka, the site file needs kafka.brokers" }}
{{- end }}
{{- if and $sendsToApi .Values.agent.enabled .Values.allowFrom (not .Values.agent.networks) }}
{{- fail "allowFrom would shut the agents out, so set agent.networks to the nodes' addresses" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rackwatch.metadata" (list . "site") | nindent 2 }}
data:
  {{- if .Values.tokens.enabled }}
  site.yaml: {{ include "rackwatch.siteWithTokens" . | toJson }}
  {{- else }}
  site.yaml: {{ toJson .Values.site }}
  {{- end }}
