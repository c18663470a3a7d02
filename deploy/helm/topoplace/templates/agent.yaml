{{- $component := list . "agent" }}
{{- /* "helm upgrade --reuse-values" from a release without these values leaves them out. */}}
{{- $_ := set .Values.agent "nri" (merge (.Values.agent.nri | default dict) (dict "nodes" "none" "socket" "/var/run/nri/nri.sock" "stateDir" "/var/lib/topoplace-agent" "tolerationAnnotation" "topoplace/tolerate-missing-plugin" "extraArgs" list)) }}
{{- if and .Values.shadow (ne .Values.agent.nri.nodes "none") }}
{{- fail "agent.nri.nodes must be none in shadow mode, which changes nothing on the nodes" }}
{{- end }}
{{- if and .Values.agent.nri.resctrl (not .Values.agent.hostPID) }}
{{- fail "agent.nri.resctrl needs agent.hostPID, to name the containers' threads" }}
{{- end }}
{{- $root := clean .Values.agent.kubeletRoot }}
{{- $config := clean .Values.agent.kubeletConfig }}
{{- $configInRoot := hasPrefix (printf "%s/" $root) $config }}
{{- $nodes := .Values.agent.nri.nodes }}
{{- /* One DaemonSet predicts and the other is the NRI plugin. A node's label chooses between them. */}}
{{- range $name := get (dict "none" (list "agent") "labelled" (list "agent" "agent-nri") "all" (list "agent-nri")) $nodes }}
{{- $nri := eq $name "agent-nri" }}
{{- $named := list $ $name }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-{{ $name }}
  {{- include "topoplace.metadata" $named | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "topoplace.selector" $named | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "topoplace.selector" $named | nindent 8 }}
      {{- if $nri }}
      annotations:
        # A runtime that requires the plugin must still start the plugin itself.
        {{ quote .Values.agent.nri.tolerationAnnotation }}: "true"
      {{- end }}
    spec:
      {{- include "topoplace.podPlacement" $component | nindent 6 }}
      {{- if eq $nodes "labelled" }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topoplace/mode, operator: {{ ternary "In" "NotIn" $nri }}, values: [nri]}
      {{- end }}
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
            - "--probe-addr=[$(POD_IP)]:7412"
            {{- if $nri }}
            - --nri
            - {{ printf "--nri-socket=/run/topoplace/nri/%s" (base .Values.agent.nri.socket) | quote }}
            {{- end }}
            {{- range concat .Values.agent.extraArgs (ternary .Values.agent.nri.extraArgs list $nri) }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: probes, containerPort: 7412}
          # The port opens at once, or with NRI after the first discovery, which nvidia-smi can make slow.
          startupProbe: {httpGet: {path: /healthz, port: probes}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: probes}, periodSeconds: 30, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: probes}, timeoutSeconds: 5}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- if $nri }}
            # It writes other pods' cgroups and its own, which takes the host's cgroup namespace.
            # The NRI socket gives as much power anyway.
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "topoplace.unprivilegedContainer" . | nindent 12 }}
            {{- end }}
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
            {{- if $nri }}
            # The runtime makes its socket anew when it restarts, so the directory is mounted.
            - {name: nri, mountPath: /run/topoplace/nri}
            - {name: state, mountPath: /var/lib/topoplace-agent}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- if .Values.agent.nri.resctrl }}
            - {name: resctrl, mountPath: /sys/fs/resctrl}
            {{- end }}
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
        {{- if $nri }}
        - {name: nri, hostPath: {path: {{ dir .Values.agent.nri.socket | quote }}, type: Directory}}
        - {name: state, hostPath: {path: {{ quote .Values.agent.nri.stateDir }}, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- if .Values.agent.nri.resctrl }}
        - {name: resctrl, hostPath: {path: /sys/fs/resctrl, type: Directory}}
        {{- end }}
        {{- end }}
{{- end }}
{{- end }}
