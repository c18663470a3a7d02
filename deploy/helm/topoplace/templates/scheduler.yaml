{{- define "topoplace.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: {{ .Release.Name }}-scheduler
  resourceNamespace: {{ quote .Release.Namespace }}
# At the default of 50 calls a second, a large gang would take minutes to bind.
clientConnection: {qps: 500, burst: 1000}
# A sample of the nodes can miss the few that have aligned room.
percentageOfNodesToScore: 100
# A woken pod should not sit out a long back-off.
podMaxBackoffSeconds: 2
profiles:
  - schedulerName: {{ quote .Values.scheduler.name }}
extenders:
  - urlPrefix: https://{{ include "topoplace.host" . }}:7411/extender
    filterVerb: filter
    preemptVerb: preempt
    nodeCacheCapable: true
    ignorable: {{ or .Values.scheduler.ignorable .Values.shadow }}
    enableHTTPS: true
    tlsConfig:
      caFile: /run/topoplace/tls/ca.crt
      certFile: /run/topoplace/tls/tls.crt
      keyFile: /run/topoplace/tls/tls.key
{{- end }}
{{- $component := list . "scheduler" }}
{{- $config := include "topoplace.schedulerConfig" . }}
{{- /* Hosted clusters add a suffix to their version, which the image's tags lack. */}}
{{- $version := regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-scheduler
  {{- include "topoplace.metadata" $component | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-scheduler
  {{- include "topoplace.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels:
      {{- include "topoplace.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "topoplace.selector" $component | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config }}
    spec:
      {{- include "topoplace.podPlacement" $component | nindent 6 }}
      {{- include "topoplace.apart" $component | nindent 6 }}
      securityContext:
        {{- include "topoplace.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" .Values.scheduler.image.repository (.Values.scheduler.image.tag | default $version) | quote }}
          command: [kube-scheduler]
          args:
            - --config=/run/topoplace/config/config.yaml
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext:
            {{- include "topoplace.unprivilegedContainer" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /run/topoplace/config, readOnly: true}
            - {name: tls, mountPath: /run/topoplace/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-scheduler}}
        - {name: tls, secret: {secretName: {{ .Release.Name }}-scheduler-tls, defaultMode: 0440}}
{{- include "topoplace.disruptionBudget" $component }}
