{{- $sendsToApi := include "rackwatch.sendsToApi" . }}
{{- if or .Values.allowFrom $sendsToApi }}
apiVersion: v1
kind: Service
metadata:
  {{- include "rackwatch.metadata" (list . "api") | nindent 2 }}
spec:
  selector:
    {{- include "rackwatch.selector" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: 8460, targetPort: http}
---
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
{{- end }}
{{- if $sendsToApi }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rackwatch.metadata" (list . "ingest") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rackwatch.selector" (list . "api") | nindent 6 }}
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
