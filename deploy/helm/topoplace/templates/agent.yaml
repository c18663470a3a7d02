{{- $component := list . "agent" }}
{{- $root := clean .Values.agent.kubeletRoot }}
{{- $config := clean .Values.agent.kubeletConfig }}
{{- $configInRoot := hasPrefix (printf "%s/" $root) $config }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
  {{- include "topoplace.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "topoplace.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "topoplace.selector" $component | nindent 8 }}
    spec:
      {{- include "topoplace.podPlacement" $component | nindent 6 }}
      automountServiceAccountToken: false
      hostPID: {{ .Values.agent.hostPID }}
      securityContext:
        # Only root may read the kubelet's socket and checkpoints.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "topoplace.image" . | nindent 10 }}
          command: [topoplace, agent]
          args:
            - --server={{ include "topoplace.host" . }}:7410
            - --tls-ca=/run/topoplace/ca/ca.crt
            - --token-file=/run/topoplace/identity/token
            - --node=$(NODE_NAME)
            - --kubelet-root=/var/lib/kubelet
            {{- if $configInRoot }}
            - {{ printf "--kubelet-config=/var/lib/kubelet%s" (trimPrefix $root $config) | quote }}
            {{- else }}
            - --kubelet-config=/run/topoplace/kubelet-config
            {{- end }}
            {{- if .Values.agent.kubeletConfigDir }}
            - --kubelet-config-dir=/run/topoplace/kubelet-drop-ins
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- include "topoplace.unprivilegedContainer" . | nindent 12 }}
          volumeMounts:
            - {name: ca, mountPath: /run/topoplace/ca, readOnly: true}
            - {name: identity, mountPath: /run/topoplace/identity, readOnly: true}
            # The kubelet replaces its checkpoints by renaming, so their whole
            # directory is mounted. Pods' volumes and the node's keys are covered.
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true}
            {{- range .Values.agent.hiddenDirs }}
            - {name: nothing, mountPath: {{ printf "/var/lib/kubelet/%s" . | quote }}, readOnly: true}
            {{- end }}
            {{- if not $configInRoot }}
            - {name: kubelet-config, mountPath: /run/topoplace/kubelet-config, readOnly: true}
            {{- end }}
            {{- if .Values.agent.kubeletConfigDir }}
            - {name: kubelet-drop-ins, mountPath: /run/topoplace/kubelet-drop-ins, readOnly: true}
            {{- end }}
      volumes:
        - {name: ca, configMap: {name: {{ .Release.Name }}-ca}}
        # This token names the pod's node, and the API server itself does not accept it.
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: topoplace}
        - {name: kubelet, hostPath: {path: {{ quote $root }}, type: Directory}}
        - {name: nothing, emptyDir: {}}
        {{- if not $configInRoot }}
        - {name: kubelet-config, hostPath: {path: {{ quote $config }}, type: File}}
        {{- end }}
        {{- with .Values.agent.kubeletConfigDir }}
        - {name: kubelet-drop-ins, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
