apiVersion: apps/v1
kind: Deployment
metadata: {name: train}
spec:
  replicas: 1
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec:
      containers: [{name: train, resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 2}}}]
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
