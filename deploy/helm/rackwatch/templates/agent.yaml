{{- if .Values.agent.enabled }}
{{- $readsKernelLog := not (has "kmsg" (((fromYaml .Values.site).agent).disabled | default list)) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rackwatch.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rackwatch.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 5%}
  template:
    metadata:
      labels:
        {{- include "rackwatch.selector" (list . "agent") | nindent 8 }}
      annotations:
        {{- include "rackwatch.restartOn" (list . "agent" "kafka" "racks") | nindent 8 }}
    spec:
      {{- include "rackwatch.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      {{- with .Values.agent.nodeLabel }}
      nodeSelector: { {{ quote . }}: "true" }
      {{- end }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      tolerations:
        - operator: Exists  # A node that is tainted for a fault is the one to watch.
      hostPID: true  # To find the pod on each GPU.
      hostNetwork: true  # To read the node's own ports. The agent listens on none.
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          image: {{ include "rackwatch.agentImage" . }}
          args:
            {{- include "rackwatch.collect" . | nindent 12 }}
            - --node=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # Sees every GPU, and takes none from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsUser: 0  # The kubelet makes the host's directories for root.
            {{- if $readsKernelLog }}
            privileged: true  # No capability lets a container open /dev/kmsg.
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "rackwatch.restrictedContainer" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "rackwatch.mounts" . | nindent 12 }}
            - {name: state, mountPath: /var/lib/rackwatch-agent}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            {{- if $readsKernelLog }}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            {{- end }}
      volumes:
        {{- include "rackwatch.volumes" (list . "agent") | nindent 8 }}
        - name: state
          hostPath: {path: /var/lib/rackwatch-agent, type: DirectoryOrCreate}
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        {{- if $readsKernelLog }}
        - name: kmsg
          hostPath: {path: /dev/kmsg, type: CharDevice}
        {{- end }}
{{- end }}
