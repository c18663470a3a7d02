{{- $component := list . "server" }}
{{- $etcd := .Values.server.etcd }}
{{- if and (gt (int .Values.server.replicas) 1) (not $etcd.endpoints) }}{{ fail "server.replicas above 1 needs server.etcd.endpoints" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-access
  {{- include "topoplace.metadata" $component | nindent 2 }}
data:
  access.yaml: |
    callers:
      - {name: admin, role: admin}
      - {name: scheduler, role: scheduler}
      {{- range .Values.server.callers }}
      {{- if .token }}{{ fail "server.callers end up in a ConfigMap: give tokenSHA256, not token" }}{{ end }}
      - {{ toJson . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  {{- include "topoplace.metadata" $component | nindent 2 }}
spec:
  selector:
    {{- include "topoplace.selector" $component | nindent 4 }}
  ports:
    - {name: grpc, port: 7410, targetPort: grpc}
    - {name: https, port: 7411, targetPort: https}
---
apiVersion: apps/v1
kind: {{ if $etcd.endpoints }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  name: {{ .Release.Name }}-server
  {{- include "topoplace.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.server.replicas }}
  {{- if not $etcd.endpoints }}
  serviceName: {{ .Release.Name }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "topoplace.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "topoplace.selector" $component | nindent 8 }}
    spec:
      {{- include "topoplace.podPlacement" $component | nindent 6 }}
      {{- include "topoplace.apart" $component | nindent 6 }}
      securityContext:
        {{- include "topoplace.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: server
          {{- include "topoplace.image" . | nindent 10 }}
          command: [topoplace, serve]
          args:
            {{- if $etcd.endpoints }}
            - {{ printf "--etcd=%s" (join "," $etcd.endpoints) | quote }}
            - {{ printf "--etcd-prefix=%s" $etcd.prefix | quote }}
            - --advertise-host=$(POD_IP)
            {{- else }}
            - --data=/var/lib/topoplace
            {{- end }}
            {{- if $etcd.tlsSecret }}
            - --etcd-ca=/run/topoplace/etcd/ca.crt
            - --etcd-cert=/run/topoplace/etcd/tls.crt
            - --etcd-key=/run/topoplace/etcd/tls.key
            {{- end }}
            - --grpc-addr=:7410
            - --http-addr=:7411
            - --tls-cert=/run/topoplace/tls/tls.crt
            - --tls-key=/run/topoplace/tls/tls.key
            - --client-ca=/run/topoplace/tls/ca.crt
            - --access-file=/run/topoplace/access/access.yaml
            - --in-cluster
            - --agent-service-account={{ .Release.Namespace }}/{{ .Release.Name }}-agent
            - {{ printf "--scheduler-name=%s" .Values.scheduler.name | quote }}
            - --hold-ttl={{ .Values.server.holdTTL }}
            - --shadow={{ .Values.shadow }}
            {{- range .Values.server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: grpc, containerPort: 7410}
            - {name: https, containerPort: 7411}
          # A large store takes a while to load.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.server.resources }}
          securityContext:
            {{- include "topoplace.unprivilegedContainer" . | nindent 12 }}
          volumeMounts:
            {{- if not $etcd.endpoints }}
            - {name: data, mountPath: /var/lib/topoplace}
            {{- end }}
            {{- if $etcd.tlsSecret }}
            - {name: etcd, mountPath: /run/topoplace/etcd, readOnly: true}
            {{- end }}
            - {name: tls, mountPath: /run/topoplace/tls, readOnly: true}
            - {name: access, mountPath: /run/topoplace/access, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ .Release.Name }}-server-tls, defaultMode: 0440}}
        - {name: access, configMap: {name: {{ .Release.Name }}-access}}
        {{- with $etcd.tlsSecret }}
        - {name: etcd, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
  {{- if not $etcd.endpoints }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.server.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.server.storage.size }}
  {{- end }}
{{- include "topoplace.disruptionBudget" $component }}
