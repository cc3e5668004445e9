{{- $site := required "give the site file: --set-file site=site.yaml" .Values.site | fromYaml }}
{{- with $site.Error }}{{ fail (printf "the site file is not YAML: %s" .) }}{{ end }}
{{- $_ := required "the site file needs kafka.brokers" (($site.kafka).brokers | default "") }}
{{- $_ := required "the site file needs store.url" ($site.store).url }}
{{- $sendsToApi := include "rackwatch.sendsToApi" . }}
{{- if and (or .Values.allowFrom $sendsToApi) (not (or ($site.server).token_file ($site.server).tokens)) }}
{{- fail "agents and allowFrom open a port, so the site file needs server.tokens or server.token_file" }}
{{- end }}
{{- if and $sendsToApi (not ($site.agent).token_file) }}
{{- fail "the site file needs agent.token_file; or agent.to: kafka, where no token's scope applies" }}
{{- end }}
{{- if and $sendsToApi .Values.agent.enabled (not .Values.agent.networks) }}
{{- fail "set agent.networks to the nodes' addresses, so that their agents may reach the api" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rackwatch.metadata" (list . "site") | nindent 2 }}
data:
  site.yaml: {{ toJson .Values.site }}
