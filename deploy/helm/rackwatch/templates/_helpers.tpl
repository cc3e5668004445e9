{{/* Most of these take a list: the root context, and then what they describe. */}}

{{- define "rackwatch.selector" -}}
app.kubernetes.io/name: rackwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with rest . }}
app.kubernetes.io/component: {{ first . }}
{{- end }}
{{- end }}

{{- define "rackwatch.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "rackwatch.selector" . | nindent 2 }}
{{- end }}

{{/* Takes a component, the values that it follows, and the settings whose change must restart it. */}}
{{- define "rackwatch.podMetadata" -}}
{{- $values := index . 2 -}}
annotations: {{ merge (dict "rackwatch/settings" (last . | toJson | sha256sum)) ($values.podAnnotations | default dict) | toJson }}
labels:
  {{- merge (include "rackwatch.selector" (slice . 0 2) | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* The site file, with the Secrets of the named groups beside it. */}}
{{- define "rackwatch.volumes" -}}
{{- $root := first . -}}
- name: tmp
  emptyDir: {}
- name: settings
  projected:
    defaultMode: 0440
    sources:
      - configMap: {name: {{ $root.Release.Name }}-site}
      {{- $secrets := list }}
      {{- range $group := prepend (rest .) "everywhere" }}
      {{- $secrets = concat $secrets (get $root.Values.secrets $group | default list) }}
      {{- end }}
      {{- range uniq $secrets }}
      - secret: {name: {{ quote . }}}
      {{- end }}
      {{- if and $root.Values.tokens.enabled (has "service" (rest .)) }}
      - secret:
          name: {{ include "rackwatch.tokenSecret" $root | quote }}
          items:
            {{- range $key, $_ := include "rackwatch.tokens" $root | fromJson }}
            - {key: {{ $key }}, path: helm-{{ $key }}}
            {{- end }}
      {{- end }}
{{- end }}

{{- define "rackwatch.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/rackwatch, readOnly: true}
{{- end }}

{{/* Takes the values that the pod follows. */}}
{{- define "rackwatch.pod" -}}
enableServiceLinks: false
tolerations: {{ toJson (last .).tolerations }}
{{- with (last .).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rackwatch.restrictedPod" -}}
{{ include "rackwatch.pod" (list . .Values) }}
nodeSelector: {{ toJson .Values.nodeSelector }}
affinity: {{ toJson .Values.affinity }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch  # Or each start would walk the whole store.
{{- end }}

{{- define "rackwatch.restrictedContainer" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "rackwatch.agentImage" -}}
{{ required "set images.agent to your build of deploy/Dockerfile" .Values.images.agent | quote }}
{{- end }}

{{- define "rackwatch.collect" -}}
- collect
- --config=/etc/rackwatch/site.yaml
- --data-dir=/var/lib/rackwatch-agent
{{- if not ((fromYaml .Values.site).agent).to }}
- --to={{ include "rackwatch.url" . }}
{{- end }}
{{- end }}

{{/* The variable that holds one of the chart's tokens, unless the site file gives agents their own. */}}
{{- define "rackwatch.agentToken" -}}
{{- $root := first . }}
{{- $agent := (fromYaml $root.Values.site).agent }}
{{- if and $root.Values.tokens.enabled (include "rackwatch.sendsToApi" $root) (not ($agent).token_file) -}}
- name: RACKWATCH_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "rackwatch.tokenSecret" $root | quote }}, key: {{ last . }}}
{{- end }}
{{- end }}

{{/* The agent's own affinity, and never on a node where the GPU Operator has paused its clients. */}}
{{- define "rackwatch.givingWay" -}}
{{- $running := list }}
{{- range list "client" "device-plugin" "dcgm-exporter" "operator-validator" }}
{{- $paused := list "paused-for-driver-upgrade" "paused-for-mig-change" }}
{{- if eq . "client" }}{{ $paused = append $paused "false" }}{{ end }}
{{- $running = append $running (dict "key" (printf "nvidia.com/gpu.deploy.%s" .) "operator" "NotIn" "values" $paused) }}
{{- end }}
{{- $own := .Values.agent.affinity | default dict | deepCopy }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $own }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $running) }}
{{- end }}
{{- mergeOverwrite $own (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toJson }}
{{- end }}
