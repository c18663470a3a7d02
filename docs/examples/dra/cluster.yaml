# One node with four GPUs and two NICs. The first GPU and the first NIC that a claim permits are on different NUMA nodes.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors: [{cel: {expression: 'device.driver == "gpu.nvidia.com"'}}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: dra.net}
spec:
  selectors: [{cel: {expression: 'device.driver == "dra.net"'}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {resource.kubernetes.io/numaNode: {int: 0}}}
  - {name: gpu-1, attributes: {resource.kubernetes.io/numaNode: {int: 1}}}
  - {name: gpu-2, attributes: {resource.kubernetes.io/numaNode: {int: 0}}}
  - {name: gpu-3, attributes: {resource.kubernetes.io/numaNode: {int: 1}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1-nics}
spec:
  driver: dra.net
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: nic-0, attributes: {resource.kubernetes.io/numaNode: {int: 1}}}
  - {name: nic-1, attributes: {resource.kubernetes.io/numaNode: {int: 0}}}
