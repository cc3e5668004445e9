{{- if include "rackwatch.drainsHere" . }}
{{- $site := fromYaml .Values.site }}
{{- $evicts := or $site.scheduler.evict (($site.actions).repair).end_jobs }}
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
{{- end }}
