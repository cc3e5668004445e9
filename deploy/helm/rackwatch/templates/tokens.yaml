{{- if and .Values.tokens.enabled (not .Values.tokens.existingSecret) }}
{{- $made := (lookup "v1" "Secret" .Release.Namespace (include "rackwatch.tokenSecret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "rackwatch.metadata" (list . "tokens") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}  # Prometheus still has its copy after a reinstall.
data:
  {{- range $key, $_ := include "rackwatch.tokens" . | fromJson }}
  {{ $key }}: {{ get $made $key | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
