// Package kubelet predicts what a stock kubelet 1.34 does with a pod: its
// verdict, and each container's CPUs, memory nodes and devices.
//
// The model keeps the kubelet's quirks, since a more sensible answer would be
// a wrong one. It does no I/O and changes no argument, and every search is
// bounded in steps.
//
// An admission runs as the kubelet's does. The device, CPU and memory managers
// each give a set of hints (hints.go), the Topology Manager merges the
// sets into one hint (merge.go), and each manager then allocates with that hint
// (devices.go, cpus.go, memory.go). Predict adds what the kubelet does not
// tell: why it refuses (explain.go), what is uncertain (caveats.go), and whether
// held pods are safe in any order of arrival (order.go).
package kubelet
