apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      kubernetes.io/config.hash: 0f3a9c
      note: |
        items:
        - not an item
        ---
    creationTimestamp: "2026-01-05T10:00:00Z"
    labels:
      component: etcd
    name: etcd-n1
    namespace: kube-system
    uid: 6d1e
  spec:
    containers:
    - env:
      - name: PASSWORD
        value: hunter2
      image: example.com/etcd:3
      livenessProbe:
        httpGet:
          port: probe
      name: etcd
      ports:
      - containerPort: 2379
        protocol: TCP
      resources:
        requests:
          cpu: 100m
    hostNetwork: true
    nodeName: n1
    priority: 2000001000
  status:
    conditions:
    - lastProbeTime: null
      status: "True"
      type: Ready
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    deletionTimestamp: "2026-01-05T11:00:00Z"
    name: leaving
  spec:
    containers:
    - name: main
    nodeName: n1
- apiVersion: v1
  kind: Pod
  metadata:
    name: done
  spec:
    containers:
    - name: main
    nodeName: n1
  status:
    phase: Succeeded
- apiVersion: v1
  kind: Pod
  metadata:
    name: waiting
  spec:
    containers:
    - name: main
  status:
    phase: Pending
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      rack: r1
    name: n1
  spec:
    taints:
    - effect: NoSchedule
      key: dedicated
      timeAdded: "2026-01-05T10:00:00Z"
      value: db
    unschedulable: true
  status:
    allocatable:
      attachable-volumes-aws-ebs: "25"
      cpu: 15800m
      hugepages-2Mi: "0"
      memory: 64Gi
      nvidia.com/gpu: "2"
      pods: "110"
    capacity:
      cpu: "16"
    nodeInfo:
      bootID: b7
      kubeletVersion: v1.34.3
- apiVersion: longhorn.io/v1beta2
  kind: Node
  metadata:
    name: n1
- apiVersion: v1
  kind: Namespace
  metadata:
    labels:
      team: core
    name: kube-system
- apiVersion: topology.node.k8s.io/v1alpha2
  attributes:
  - name: topologyManagerPolicy
    value: single-numa-node
  - name: topologyManagerScope
    value: pod
  kind: NodeResourceTopology
  metadata:
    name: n1
  zones:
  - costs:
    - name: node-0
      value: 21
    name: node-8
    resources:
    - allocatable: "8"
      available: "0"
      capacity: "8"
      name: cpu
    type: Node
  - name: socket-0
    type: Socket
  - name: node-0
    resources:
    - allocatable: "7"
      available: "3"
      capacity: "8"
      name: cpu
    type: Node
kind: List
metadata:
  resourceVersion: ""
