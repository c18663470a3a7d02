apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {rack: r1, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {rack: r2, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {rack: r3, topology.kubernetes.io/zone: b}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {rack: r4, topology.kubernetes.io/zone: b}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu1
  labels: {rack: r4, topology.kubernetes.io/zone: b}
spec:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: cache, labels: {app: cache}}
spec:
  nodeName: b1
  containers: [{name: cache, resources: {requests: {cpu: 2, memory: 8Gi}}}]
