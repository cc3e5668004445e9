apiVersion: v1
kind: Service
metadata:
  {{- include "rackwatch.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "rackwatch.selector" (list . (include "rackwatch.door" .)) | nindent 4 }}
  ports:
    - {name: http, port: 8460, targetPort: http}
---
# Every pod that has metrics, ready or not.
apiVersion: v1
kind: Service
metadata:
  {{- include "rackwatch.metadata" (list . "pods") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "rackwatch.selector" (list .) | nindent 4 }}
    rackwatch/serves: "true"
  ports:
    - {name: http, port: 8460, targetPort: http}
