{{- $sources := include "rackwatch.polled" . | splitList " " | compact }}
{{- if $sources }}
{{- $site := fromYaml .Values.site }}
{{- $readAtStart := list $site.agent (and (include "rackwatch.sendsToKafka" .) $site.kafka) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rackwatch.metadata" (list . "poller") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list . "poller") | nindent 6 }}
  template:
    metadata:
      {{- include "rackwatch.podMetadata" (list . "poller" .Values $readAtStart) | nindent 6 }}
    spec:
      {{- include "rackwatch.restrictedPod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: poller
          image: {{ include "rackwatch.agentImage" . }}
          args:
            {{- include "rackwatch.collect" . | nindent 12 }}
            - --node={{ .Release.Name }}-poller
            {{- range $sources }}
            - --source={{ . }}
            {{- end }}
          env:
            {{- include "rackwatch.agentToken" (list . "plant") | nindent 12 }}
          resources: {{ toJson .Values.poller.resources }}
          securityContext:
            {{- include "rackwatch.restrictedContainer" . | nindent 12 }}
          volumeMounts:
            {{- include "rackwatch.mounts" . | nindent 12 }}
            - {name: state, mountPath: /var/lib/rackwatch-agent}
      volumes:
        {{- include "rackwatch.volumes" (list . "poller") | nindent 8 }}
        - name: state
          emptyDir: {}
{{- end }}
