apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpus}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}
      - {name: nic, exactly: {deviceClassName: dra.net}}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: gpus}]
  containers:
  - {name: main, resources: {limits: {cpu: 8, memory: 32Gi}, claims: [{name: devices}]}}
