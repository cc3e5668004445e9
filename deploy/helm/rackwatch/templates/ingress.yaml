{{- if .Values.ingress.enabled }}
{{- if not .Values.ingress.hosts }}{{ fail "set ingress.hosts to the names that Rackwatch answers to" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "rackwatch.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls: {{ toJson .Values.ingress.tls }}
  rules:
    {{- range .Values.ingress.hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-api, port: {name: http}}
    {{- end }}
{{- end }}
