package middleware

import (
	"cmp"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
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
	// IdleConnections bounds each port's connections that have no call in progress. Past it the least used are closed.
	IdleConnections int
	// IdleTime is how long a connection is kept without a call.
	IdleTime time.Duration
}

// The default Limits.
const (
	DefaultInFlight     = 2048
	DefaultBulk         = 64
	DefaultWatchers     = 10000
	DefaultRequestBytes = 128 << 20
	// DefaultIdleConnections has room for the agents of the largest fleets.
	DefaultIdleConnections = 1 << 16
	DefaultIdleTime        = 5 * time.Minute
)

// loadKind is a kind of call with its own limit, so that a flood of one kind does not shed another.
type loadKind int

const (
	ordinary loadKind = iota
	// reporting calls come from agents. Their own limit keeps nodes from going stale while schedulers overload the server.
	reporting
	bulk
	watching
	// introspection is gRPC's reflection and health watches. Anyone can watch health, without credentials.
	introspection
	loadKinds
)

func (k loadKind) String() string {
	return [...]string{"ordinary", "reporting", "bulk", "watching", "introspection"}[k]
}

func (g *Gate) setLimits(l Limits) {
	inFlight, watchers := cmp.Or(l.InFlight, DefaultInFlight), cmp.Or(l.Watchers, DefaultWatchers)
	limits := [loadKinds]int{ordinary: inFlight, reporting: inFlight, bulk: cmp.Or(l.Bulk, DefaultBulk), watching: watchers, introspection: watchers}
	for kind := range loadKinds {
		g.calls[kind] = budget{what: kind.String() + " calls", limit: int64(limits[kind])}
	}
	g.requestBytes = budget{what: "bytes of requests", limit: cmp.Or(l.RequestBytes, DefaultRequestBytes)}
	// Each of the two ports gets at most a quarter of the file descriptors. The rest are for the store and for calls in progress.
	idle := min(cmp.Or(l.IdleConnections, DefaultIdleConnections), maxOpenFiles()/4)
	g.grpcPort.limit, g.httpPort.limit, g.idleTime = idle, idle, cmp.Or(l.IdleTime, DefaultIdleTime)
}

func (g *Gate) limitCalls(m *Method) grpc.StreamServerInterceptor {
	calls := &g.calls[m.load]
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if err := calls.acquire(1); err != nil {
			return err
		}
		defer calls.release(1)
		return next(service, stream)
	}
}

// budget counts what is in use, and refuses rather than waits. Unlike a semaphore it can be read, for the metrics.
type budget struct {
	what  string
	limit int64
	used  atomic.Int64
}

func (b *budget) acquire(n int64) error {
	if b.used.Add(n) > b.limit {
		b.release(n)
		return api.Errorf(pb.ErrorReason_OVERLOADED, "the server is at its limit of %d %s; try again shortly", b.limit, b.what)
	}
	return nil
}

func (b *budget) release(n int64) { b.used.Add(-n) }
