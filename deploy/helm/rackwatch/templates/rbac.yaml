{{- $schedulers := include "rackwatch.schedulersHere" . | fromJsonArray }}
{{- if $schedulers }}
{{- $actions := (fromYaml .Values.site).actions | default dict }}
{{- $evicts := ($actions.repair).end_jobs }}
{{- $jobNamespaces := list }}
{{- range $schedulers }}
{{- $evicts = or $evicts .evict }}
{{- $access := .run_on_node | default $actions.run_on_node | default dict }}
{{- if eq ($access.type | default "") "kubernetes" }}
{{- $jobNamespaces = append $jobNamespaces ($access.namespace | default "rackwatch") }}
{{- end }}
{{- end }}
{{- $role := printf "%s:%s-controller" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rackwatch.metadata" (list . "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
rules:
  {{- /* The chart's rbac.yaml is a link to deploy/kubernetes/rbac.yaml. */}}
  {{- range .Files.Get "rbac.yaml" | splitList "\n---\n" }}
  {{- range (fromYaml .).rules }}
  {{- if or $evicts (not (has "pods/eviction" .resources)) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $role }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-controller
    namespace: {{ quote .Release.Namespace }}
{{- $role = printf "%s:%s-repair" .Release.Namespace .Release.Name }}
{{- range uniq $jobNamespaces | sortAlpha }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $role }}
  namespace: {{ quote . }}
{{- /* The chart's repair-rbac.yaml is a link to deploy/kubernetes/repair-rbac.yaml. */}}
rules: {{ ($.Files.Get "repair-rbac.yaml" | splitList "\n---\n" | first | fromYaml).rules | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $role }}
  namespace: {{ quote . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $role }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name }}-controller
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
