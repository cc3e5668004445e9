{{- if or .Values.allowFrom .Values.agent.networks }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rackwatch.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rackwatch.selector" (list .) | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.allowFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 8460}]
  {{- end }}
{{- if include "rackwatch.sendsToApi" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rackwatch.metadata" (list . "ingest") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rackwatch.selector" (list . (include "rackwatch.door" .)) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "rackwatch.selector" (list . "poller") | nindent 14 }}
        {{- range .Values.agent.networks }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      ports: [{port: 8460}]
{{- end }}
{{- end }}
