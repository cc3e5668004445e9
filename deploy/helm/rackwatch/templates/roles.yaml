{{- range $role, $own := .Values.roles }}
{{- $drains := and (eq $role "controller") (include "rackwatch.drainsHere" $) }}
{{- $open := or $.Values.allowFrom (and (eq $role "api") (include "rackwatch.sendsToApi" $)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rackwatch.metadata" (list $ $role) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list $ $role) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rackwatch.selector" (list $ $role) | nindent 8 }}
      annotations:
        {{- include "rackwatch.restartOn" (list $ "server" "kafka" "store") | nindent 8 }}
    spec:
      {{- include "rackwatch.restrictedPod" $ | nindent 6 }}
      {{- if $drains }}
      serviceAccountName: {{ $.Release.Name }}-controller
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rackwatch.selector" (list $ $role) | nindent 14 }}
      containers:
        - name: {{ $role }}
          image: {{ required "set images.service to your build of deploy/Dockerfile" $.Values.images.service | quote }}
          args:
            - serve
            - --config=/etc/rackwatch/site.yaml
            - --data-dir=/tmp/rackwatch  # All state is in Kafka and ClickHouse.
            - --listen={{ if $open }}0.0.0.0{{ else }}127.0.0.1{{ end }}:8460
            - --role={{ $role }}
          ports:
            - {name: http, containerPort: 8460}
          readinessProbe:
            exec: {command: [rackwatch-probe, "http://127.0.0.1:8460/readyz"]}
            timeoutSeconds: 8
          livenessProbe:
            exec: {command: [rackwatch-probe, "http://127.0.0.1:8460/healthz"]}
            timeoutSeconds: 8
            initialDelaySeconds: 60
            failureThreshold: 6
          resources: {{ toJson $own.resources }}
          securityContext:
            {{- include "rackwatch.restrictedContainer" $ | nindent 12 }}
          volumeMounts:
            {{- include "rackwatch.mounts" $ | nindent 12 }}
      volumes:
        {{- include "rackwatch.volumes" (list $ "service" $role) | nindent 8 }}
{{- end }}
