// Package fleet holds the domain types that every other package shares: machines,
// nodes, workloads, allocations and reservations.
//
// It does no I/O, reads no clock, and knows no protobuf or Kubernetes type.
// Values are immutable once shared: a change makes a new value, so a pointer
// is a snapshot and can be read from any goroutine without a lock.
//
// NUMA ids, CPU ids and device ids are labels. Where code needs a dense number
// it uses a position in a [Machine], and calls it a cell (for a NUMA node) or
// an index (for a device).
package fleet
