{{/* What follows from the site file. Each takes the root context, and a test is empty if false. */}}

{{- define "rackwatch.hasRoles" -}}
{{- $site := fromYaml .Values.site }}
{{- if and ($site.kafka).brokers ($site.store).url }}true{{ end }}
{{- end }}

{{/* The components that run `rackwatch serve`, as JSON: each one's replicas and resources. */}}
{{- define "rackwatch.serving" -}}
{{ include "rackwatch.hasRoles" . | empty | ternary (dict "server" .Values.server) .Values.roles | toJson }}
{{- end }}

{{/* The one of those that takes requests. */}}
{{- define "rackwatch.door" -}}
{{ if include "rackwatch.hasRoles" . }}api{{ else }}server{{ end }}
{{- end }}

{{- define "rackwatch.scheme" -}}
{{ if ((fromYaml .Values.site).server).tls }}https{{ else }}http{{ end }}
{{- end }}

{{- define "rackwatch.host" -}}
{{ .Release.Name }}-api.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "rackwatch.url" -}}
{{ include "rackwatch.scheme" . }}://{{ include "rackwatch.host" . }}:8460
{{- end }}

{{/* Where pages link to, unless the site file says. */}}
{{- define "rackwatch.linkUrl" -}}
{{- $ingress := .Values.ingress }}
{{- if and $ingress.enabled $ingress.hosts }}
{{- ternary "http" "https" (empty $ingress.tls) }}://{{ first $ingress.hosts }}
{{- else }}
{{- include "rackwatch.url" . }}
{{- end }}
{{- end }}

{{/* The poller's sources, with spaces between. Empty if there is no poller. */}}
{{- define "rackwatch.polled" -}}
{{- $agent := (fromYaml .Values.site).agent | default dict }}
{{- $sources := list }}
{{- range list "redfish" "modbus" "federate" }}
{{- if and (get $agent .) (not (has . ($agent.disabled | default list))) }}
{{- $sources = append $sources . }}
{{- end }}
{{- end }}
{{- join " " $sources }}
{{- end }}

{{- define "rackwatch.sendsToKafka" -}}
{{- if eq (((fromYaml .Values.site).agent).to | default "") "kafka" }}true{{ end }}
{{- end }}

{{/* Whether the chart's agents or poller send through the API, where their tokens' scopes apply. */}}
{{- define "rackwatch.sendsToApi" -}}
{{- $sends := or .Values.agent.enabled (include "rackwatch.polled" .) }}
{{- if and $sends (not (include "rackwatch.sendsToKafka" .)) }}true{{ end }}
{{- end }}

{{/* The schedulers that are the cluster which the controller runs in, as a JSON list. */}}
{{- define "rackwatch.schedulersHere" -}}
{{- $site := fromYaml .Values.site }}
{{- $here := list }}
{{- range append (values ($site.schedulers | default dict)) $site.scheduler | compact }}
{{- if and (eq (.type | default "") "kubernetes") (not .kubeconfig) }}{{ $here = append $here . }}{{ end }}
{{- end }}
{{- toJson $here }}
{{- end }}

{{- define "rackwatch.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" .Release.Name) }}
{{- end }}

{{/* The chart's own tokens, as JSON: what each key of their Secret may do. */}}
{{- define "rackwatch.tokens" -}}
{{- $federates := contains "federate" (include "rackwatch.polled" .) }}
{{- dict
  "operator" (dict "rights" (list "read" "operate"))
  "prometheus" (dict "rights" (list "ingest" "read"))
  "nodes" (dict "rights" (list "ingest") "speaks_for" "nodes")
  "plant" (dict "rights" (list "ingest") "speaks_for" (ternary "all" "plant" $federates))
  | toJson }}
{{- end }}

{{/* The site file, with the chart's tokens and address added to its `server` section. */}}
{{- define "rackwatch.siteWithTokens" -}}
{{- $site := fromYaml .Values.site }}
{{- $tokens := dict }}
{{- range $key, $token := include "rackwatch.tokens" . | fromJson }}
{{- $name := printf "helm-%s" $key }}
{{- $_ := set $tokens $name (set $token "file" $name) }}
{{- end }}
{{- $server := $site.server | default dict }}
{{- $_ := set $server "tokens" (merge ($server.tokens | default dict) $tokens) }}
{{- $_ := set $server "url" ($server.url | default (include "rackwatch.linkUrl" .)) }}
{{- $_ := set $site "server" $server }}
{{- /* Helm would rewrite names such as 007 and `on`, so the other sections stay as typed if they can. */}}
{{- $others := regexReplaceAll "(?m)^server:.*\\n(?:[ \\t#].*\\n|\\r?\\n)*" (printf "%s\n" .Values.site) "" }}
{{- $text := printf "%s%s\n" $others (toYaml (dict "server" $server)) }}
{{- $isSound := and (not (hasKey (fromYaml $others) "server")) (deepEqual (fromYaml $text) $site) }}
{{- ternary $text (toYaml $site) $isSound }}
{{- end }}
