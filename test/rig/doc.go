// Package rig runs unmodified Kubernetes programs on emulated hardware, for tests.
//
// The test binary starts itself again as the first process of private mount,
// network and PID namespaces, so nothing can reach beyond loopback or outlive
// it. Every inherited mount is read-only there. Each kubelet gets a further
// mount namespace, in which made-up files cover the machine's description.
//
// The container runtime and the device plugins only keep records, so no
// container runs. There is no controller manager: Cluster.RunPod stands in for
// it and for the runtime where a pod's program must really run.
//
// The rig needs root, Linux 5.12 or later, the build tag e2e, and etcd,
// kube-apiserver, kube-scheduler, kubelet and kubectl on PATH, outside /run,
// /var/lib and /var/log. It keeps the programs' logs in the directory that
// TOPOPLACE_RIG_LOGS names, if any.
package rig
