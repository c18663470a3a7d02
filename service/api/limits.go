package api

// Limits on the fields of a request.
const (
	// MaxNamedNodes bounds a list of node names.
	MaxNamedNodes = 1 << 16
	MaxCandidates = 1000
	// MaxFullNodesPage bounds a page of nodes with their hardware and members.
	MaxFullNodesPage = 500
)
