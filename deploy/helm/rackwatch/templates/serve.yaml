{{- $site := fromYaml .Values.site }}
{{- $mayDrain := include "rackwatch.schedulersHere" . | fromJsonArray }}
{{- $readAtStart := list (get $site "server") (get $site "kafka") (get $site "store") (include "rackwatch.linkUrl" .) }}
{{- range $name, $own := include "rackwatch.serving" . | fromJson }}
{{- $isAlone := eq $name "server" }}
{{- $controls := or $isAlone (eq $name "controller") }}
---
apiVersion: apps/v1
{{- /* Unlike a Deployment, a StatefulSet starts no pod until the last is known to have stopped. */}}
kind: {{ ternary "StatefulSet" "Deployment" $isAlone }}
metadata:
  {{- include "rackwatch.metadata" (list $ $name) | nindent 2 }}
spec:
  {{- if $isAlone }}
  replicas: 1
  serviceName: {{ $.Release.Name }}-pods
  podManagementPolicy: Parallel  # So that an upgrade replaces a pod that never became ready.
  {{- else }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list $ $name) | nindent 6 }}
  template:
    metadata:
      {{- include "rackwatch.podMetadata" (list $ $name $.Values $readAtStart) | nindent 6 }}
        rackwatch/serves: "true"
    spec:
      {{- include "rackwatch.restrictedPod" $ | nindent 6 }}
      {{- if and $controls $mayDrain }}
      serviceAccountName: {{ $.Release.Name }}-controller
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      terminationGracePeriodSeconds: 40
      {{- if not $isAlone }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rackwatch.selector" (list $ $name) | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ $name }}
          image: {{ required "set images.service to your build of deploy/Dockerfile" $.Values.images.service | quote }}
          args:
            - serve
            - --config=/etc/rackwatch/site.yaml
            - --listen=0.0.0.0:8460
            {{- if $isAlone }}
            - --data-dir=/var/lib/rackwatch
            {{- else }}
            - --data-dir=/tmp/rackwatch  # All state is in Kafka and ClickHouse.
            - --role={{ $name }}
            {{- end }}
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
            {{- if $isAlone }}
            - {name: data, mountPath: /var/lib/rackwatch}
            {{- end }}
      volumes:
        {{- include "rackwatch.volumes" (list $ "service" (ternary "controller" $name $controls)) | nindent 8 }}
        {{- if $isAlone }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ $.Values.persistence.existingClaim | default (printf "%s-data" $.Release.Name) | quote }}
        {{- end }}
{{- if $.Values.podDisruptionBudget.enabled }}
{{- $budget := $.Values.podDisruptionBudget }}
{{- $limit := hasKey $budget "minAvailable" | ternary "minAvailable" "maxUnavailable" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rackwatch.metadata" (list $ $name) | nindent 2 }}
spec:
  {{ $limit }}: {{ get $budget $limit | toJson }}
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list $ $name) | nindent 6 }}
{{- end }}
{{- end }}
