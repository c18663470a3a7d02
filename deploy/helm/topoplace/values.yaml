image:
  # Required. There is no public image: build deploy/Dockerfile and push it.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Predict and compare, but steer nothing.
shadow: false

server:
  # How long a place is held for a pod that is not yet bound.
  holdTTL: 30s
  # More than one needs etcd.
  replicas: 1
  # With endpoints, the records are kept in this etcd and not on a volume.
  etcd:
    endpoints: []
    prefix: /topoplace
    # A Secret with ca.crt, tls.crt and tls.key.
    tlsSecret: ""
  storage:
    size: 2Gi
    # The default is the cluster's.
    className: ""
  # Further callers, as in the access file: {name, role, namespaces, tokenSHA256}.
  callers: []
  extraArgs: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical

agent:
  # The kubelet's --root-dir, --config and (if it has one) --config-dir on the nodes.
  kubeletRoot: /var/lib/kubelet
  kubeletConfig: /var/lib/kubelet/config.yaml
  kubeletConfigDir: ""
  # Lets the agent read the kubelet's flags, which win over its files.
  hostPID: true
  # Directories of kubeletRoot that the agent must not see. Each has to exist.
  hiddenDirs: [pods, plugins, pki]
  extraArgs: []
  # Without limits the agent is not Guaranteed, and so pins no memory itself.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  # Pods are steered only to nodes that run the agent.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # Choose the CPUs of containers in place of predicting the kubelet, as docs/kubernetes/nri.md describes.
  nri:
    # Where: none, labelled (the nodes with topoplace/mode=nri) or all.
    nodes: none
    socket: /var/run/nri/nri.sock
    # Where a node keeps its last plan.
    stateDir: /var/lib/topoplace-agent
    # Divide the L3 caches. Every such node must have /sys/fs/resctrl.
    resctrl: false
    # containerd's tolerate_missing_plugins_annotation, which the agent's own pods get.
    tolerationAnnotation: topoplace/tolerate-missing-plugin
    extraArgs: []

scheduler:
  # What pods give as their schedulerName.
  name: topoplace
  image:
    repository: registry.k8s.io/kube-scheduler
    # The default is the cluster's version.
    tag: ""
  # While the server is down, pods wait. With this they are bound unchecked instead.
  ignorable: false
  # One leads and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical

tls:
  # Make an authority and certificates at the first install, and keep them on
  # upgrades. Turn this off to bring your own, as docs/kubernetes/install.md describes.
  generate: true
  validityDays: 1095
  # Further DNS names for the server's certificate.
  extraNames: []
