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
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # To learn which node an agent's token belongs to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- if not .Values.shadow }}
  # To nominate a pod to its node, and wake it. Unlike "pods", this cannot change what a pod runs.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To keep what each node can lend to reclaimable pods among its resources.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To write the chosen devices into a claim, with its finalizer. A claim's spec cannot be changed.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  # To say what a pod waits for, and why it is evicted.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To evict, and to see first whether a whole gang may go.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # To learn a gang's size and roles from its owner.
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs, jaxjobs, xgboostjobs, paddlejobs, mxjobs], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [get]}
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
