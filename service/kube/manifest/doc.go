// Package manifest reads Kubernetes objects as people have them: YAML or JSON,
// one document or several, Lists, and the output of kubectl and helm.
//
// Workload reads what is to be placed, Cluster what is already there, and a Splitter
// cuts a dump of any size into chunks for Cluster. The defaults that the API
// server and the controllers would fill in are applied.
//
// Errors are fleet.FieldError or fleet.LimitError. Memory is bounded by the
// limits below, whatever the input.
package manifest

// Limits on input.
const (
	// MaxBytes bounds the text given to Workload or Cluster.
	MaxBytes = 16 << 20
	// MaxObjectBytes bounds one object. Kubernetes itself stores none over 1.5 MiB.
	MaxObjectBytes = 4 << 20
	// MaxDepth bounds the nesting of maps and lists.
	MaxDepth = 100
	// MaxObjectValues bounds the keys and values that are parsed at one time, and
	// MaxValues those of a whole manifest. Both count aliases as expanded, and a
	// long string as one value for every bytesPerValue.
	MaxObjectValues = 500_000
	MaxValues       = 2_000_000
	// MaxListItems bounds a list or map inside an object.
	MaxListItems = 10_000

	bytesPerValue = 64
)
