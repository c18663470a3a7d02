package api

import (
	"cmp"
	"sync/atomic"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// Limits on one request.
const (
	MaxRequestBytes = 8 << 20
	MaxImportBytes  = 32 << 20
	// MaxRequestElements bounds the messages, strings and list items in a
	// request. An empty message takes two bytes to send and hundreds to hold.
	MaxRequestElements = 1 << 19
	// MaxNamedNodes bounds a list of node names.
	MaxNamedNodes = 1 << 16
	MaxCandidates = 1000
	// MaxFullNodesPage bounds a page of nodes with their hardware and members.
	MaxFullNodesPage = 500
)

// Limits bound the calls in progress. Past one, a call is refused at once. Zero takes the default.
type Limits struct {
	// InFlight bounds ordinary calls, and separately those of agents.
	InFlight int
	// Bulk bounds the calls that work through the whole fleet or a large manifest.
	Bulk     int
	Watchers int
	// RequestBytes bounds the sum of the sizes of the large requests in progress.
	RequestBytes int64
}

// The default Limits.
const (
	DefaultInFlight     = 2048
	DefaultBulk         = 64
	DefaultWatchers     = 10000
	DefaultRequestBytes = 128 << 20
)

// smallRequestBytes is the size up to which a request is bounded by the count of
// calls alone, so that large ones cannot crowd out a heartbeat.
const smallRequestBytes = 64 << 10

func (l Limits) byLoad() [loads]int {
	inFlight := cmp.Or(l.InFlight, DefaultInFlight)
	return [loads]int{ordinary: inFlight, reporting: inFlight, bulk: cmp.Or(l.Bulk, DefaultBulk), watching: cmp.Or(l.Watchers, DefaultWatchers)}
}

// budget counts something that is in use. Nobody ever waits for it.
type budget struct {
	what  string
	limit int64
	used  atomic.Int64
}

func (b *budget) take(n int64) error {
	if b.used.Add(n) > b.limit {
		b.used.Add(-n)
		return Errorf(pb.ErrorReason_OVERLOADED, "the server is at its limit of %d %s; try again shortly", b.limit, b.what)
	}
	return nil
}

func (b *budget) give(n int64) { b.used.Add(-n) }
