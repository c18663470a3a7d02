# A made-up cluster, with only the fields that matter of what kubectl get -o yaml prints.
kind: List
items:
- kind: Node
  metadata: {name: cpu-1, labels: {rack: r1}}
  status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110}}
- kind: Node
  metadata: {name: gpu-1, labels: {rack: r1}}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
- kind: Node
  metadata: {name: gpu-2, labels: {rack: r1}}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
- kind: Node
  metadata: {name: gpu-3, labels: {rack: r2}}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
- kind: Node
  metadata: {name: gpu-4, labels: {rack: r2}}
  spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
  status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
- kind: Pod
  metadata: {name: serve-1, namespace: shop}
  spec:
    nodeName: gpu-1
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
  status: {phase: Running}
- kind: Pod
  metadata: {name: serve-2, namespace: shop}
  spec:
    nodeName: gpu-2
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 6}}}]
  status: {phase: Running}
- kind: Pod
  metadata: {name: serve-3, namespace: shop}
  spec:
    nodeName: gpu-3
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
  status: {phase: Running}
- kind: Pod
  metadata: {name: sweep-1, namespace: lab, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]}
  spec:
    nodeName: gpu-4
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 6}}}]
  status: {phase: Running}
- kind: Pod
  metadata: {name: finetune, namespace: ml}
  spec:
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
  status: {phase: Pending}
- kind: Pod
  metadata: {name: notebook, namespace: ml}
  spec:
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]
  status: {phase: Pending}
- kind: Pod
  metadata: {name: train-0, namespace: ml, annotations: {topoplace/gang: train, topoplace/gang-size: "2", topoplace/within: rack}}
  spec:
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
  status: {phase: Pending}
- kind: Pod
  metadata: {name: train-1, namespace: ml, annotations: {topoplace/gang: train, topoplace/gang-size: "2", topoplace/within: rack}}
  spec:
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 4}}}]
  status: {phase: Pending}
- kind: Job
  metadata: {name: sweep, namespace: lab}
  spec:
    parallelism: 4
    template: {spec: {containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 6}}}]}}
- kind: ResourceQuota
  metadata: {name: gpus, namespace: lab}
  spec: {hard: {requests.nvidia.com/gpu: 8}}
  status: {used: {requests.nvidia.com/gpu: 6}}
