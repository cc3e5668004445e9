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

{{/* Pods restart when a section of the site file that they read only at the start has changed. */}}
{{- define "rackwatch.restartOn" -}}
{{- $site := fromYaml (first .).Values.site }}
{{- $sections := list }}
{{- range rest . }}{{ $sections = append $sections (get $site .) }}{{ end -}}
rackwatch/settings: {{ toJson $sections | sha256sum | quote }}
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
      {{- range $group := prepend (rest .) "everywhere" }}
      {{- range get $root.Values.secrets $group | default list }}
      - secret: {name: {{ quote . }}}
      {{- end }}
      {{- end }}
{{- end }}

{{- define "rackwatch.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/rackwatch, readOnly: true}
{{- end }}

{{- define "rackwatch.pod" -}}
enableServiceLinks: false
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rackwatch.restrictedPod" -}}
{{ include "rackwatch.pod" . }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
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
- --to={{ include "rackwatch.scheme" . }}://{{ .Release.Name }}-api.{{ .Release.Namespace }}.svc:8460
{{- end }}
{{- end }}

{{- define "rackwatch.scheme" -}}
{{ if ((fromYaml .Values.site).server).tls }}https{{ else }}http{{ end }}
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

{{/* Not empty if the chart's agents or poller send through the api, where their tokens' scopes apply. */}}
{{- define "rackwatch.sendsToApi" -}}
{{- $direct := eq (((fromYaml .Values.site).agent).to | default "") "kafka" }}
{{- if and (not $direct) (or .Values.agent.enabled (include "rackwatch.polled" .)) }}true{{ end }}
{{- end }}

{{/* Not empty if the controller drains the cluster that it runs in. */}}
{{- define "rackwatch.drainsHere" -}}
{{- $scheduler := (fromYaml .Values.site).scheduler | default dict }}
{{- if and (eq ($scheduler.type | default "") "kubernetes") (not $scheduler.kubeconfig) }}true{{ end }}
{{- end }}
