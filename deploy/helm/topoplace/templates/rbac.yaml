{{- $name := .Release.Name }}
{{- /* Names outside the release's namespace include it, to stay unique. */}}
{{- $global := printf "%s:%s" .Release.Namespace $name }}
{{- range list "server" "agent" "scheduler" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ . }}
  {{- include "topoplace.metadata" (list $ .) | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}-server
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, pods]
    verbs: [list, watch]
  # To learn which node an agent's token belongs to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- if not .Values.shadow }}
  # To wake a waiting pod with an annotation. Unlike "pods", this cannot change what a pod runs.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
{{- $bindings := dict "server" (printf "%s-server" $global) "scheduler" "system:kube-scheduler" "scheduler-volumes" "system:volume-scheduler" }}
{{- range $binding, $role := $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}-{{ $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ trimSuffix "-volumes" $binding }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-scheduler
  {{- include "topoplace.metadata" (list . "scheduler") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-scheduler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-scheduler
  {{- include "topoplace.metadata" (list . "scheduler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-scheduler}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-scheduler, namespace: {{ quote .Release.Namespace }}}
---
# kube-scheduler reads there how to authenticate callers of its own port.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}-scheduler
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-scheduler, namespace: {{ quote .Release.Namespace }}}
