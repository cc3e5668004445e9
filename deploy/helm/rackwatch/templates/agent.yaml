{{- if .Values.agent.enabled }}
{{- $values := .Values.agent }}
{{- $site := fromYaml .Values.site }}
{{- $settings := $site.agent | default dict }}
{{- $disabled := $settings.disabled | default list }}
{{- $readsKernelLog := not (has "kmsg" $disabled) }}
{{- /* A new rack brings new BMCs, which only pollers read. */}}
{{- if not $settings.pollers }}{{ $settings = omit $settings "redfish" "modbus" "federate" }}{{ end }}
{{- $readAtStart := list $settings $site.kernel_patterns (and (include "rackwatch.sendsToKafka" .) $site.kafka) }}
{{- range $name := list "agent" "standby" }}
{{- $opensGpus := eq $name "agent" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rackwatch.metadata" (list $ $name) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list $ $name) | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 5%}
  template:
    metadata:
      {{- include "rackwatch.podMetadata" (list $ $name $values $readAtStart) | nindent 6 }}
    spec:
      {{- include "rackwatch.pod" (list $ $values) | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector:
        {{- range list $values.nodeLabel (ternary $values.driverLabel "" $opensGpus) | compact | uniq }}
        {{ quote . }}: "true"
        {{- end }}
      {{- if $opensGpus }}
      affinity: {{ include "rackwatch.givingWay" $ }}
      {{- with $values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- else }}
      affinity: {{ toJson $values.affinity }}
      {{- end }}
      hostPID: true  # To find the pod on each GPU.
      hostNetwork: true  # To read the node's own ports. The agent listens on none.
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: {{ $name }}
          image: {{ include "rackwatch.agentImage" $ }}
          args:
            {{- include "rackwatch.collect" $ | nindent 12 }}
            - --node=$(NODE_NAME)
            {{- if not $opensGpus }}
            - --standby
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "rackwatch.agentToken" (list $ "nodes") | nindent 12 }}
            {{- if $opensGpus }}
            # Sees every GPU, and takes none from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            # The GPU Operator lets its clients back before the new driver is ready.
            - {name: RACKWATCH_REQUIRE_NVML, value: {{ not (has "nvml" $disabled) | quote }}}
            {{- else }}
            # Where NVIDIA's runtime is the default one, this has it do nothing.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            runAsUser: 0  # The kubelet makes the host's directories for root.
            {{- if $readsKernelLog }}
            privileged: true  # No capability lets a container open /dev/kmsg.
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "rackwatch.restrictedContainer" $ | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "rackwatch.mounts" $ | nindent 12 }}
            - {name: state, mountPath: /var/lib/rackwatch-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            {{- if $readsKernelLog }}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            {{- end }}
      volumes:
        {{- include "rackwatch.volumes" (list $ "agent") | nindent 8 }}
        - name: state
          hostPath: {path: /var/lib/rackwatch-agent, type: DirectoryOrCreate}
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        {{- if $readsKernelLog }}
        - name: kmsg
          hostPath: {path: /dev/kmsg, type: CharDevice}
        {{- end }}
{{- end }}
{{- end }}
