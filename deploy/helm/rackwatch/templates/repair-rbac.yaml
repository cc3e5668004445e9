{{- $access := ((fromYaml .Values.site).actions).run_on_node | default dict }}
{{- if and (include "rackwatch.drainsHere" .) (eq ($access.type | default "") "kubernetes") }}
{{- $role := printf "%s:%s-repair" .Release.Namespace .Release.Name }}
{{- $namespace := $access.namespace | default "rackwatch" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $role }}
  namespace: {{ quote $namespace }}
{{- /* The chart's repair-rbac.yaml is a link to deploy/kubernetes/repair-rbac.yaml. */}}
rules: {{ (.Files.Get "repair-rbac.yaml" | splitList "\n---\n" | first | fromYaml).rules | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $role }}
  namespace: {{ quote $namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $role }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-controller
    namespace: {{ quote .Release.Namespace }}
{{- end }}
