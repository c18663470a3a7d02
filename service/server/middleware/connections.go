package middleware

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/topoplace/topoplace/service/access"
)

const (
	// maxUnadmitted bounds the connections to a port that have had no call admitted. Anybody can open those.
	maxUnadmitted = 8192
	// A port's connections are gone through each time that this part of its limit has been accepted.
	sweepsPerLimit = 64
)

// connection is a caller's, to either port.
type connection struct {
	*access.Connection
	port *port
	raw  net.Conn
	// calls counts the admitted calls in progress.
	calls atomic.Int32
	// lastCall is the port's count of accepted connections when the last admitted call ended, and zero without one.
	lastCall atomic.Int64
}

// isClosed asks the socket. A wrapper that noted Close would hide the socket from gRPC and from access.
func (c *connection) isClosed() bool {
	socket, ok := c.raw.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// port bounds the connections that have no admitted call in progress. It makes room by closing the least
// useful, since refusing new ones would let anybody lock all others out. The limits on calls bound the rest.
type port struct {
	limit    int
	closed   prometheus.Counter
	accepted atomic.Int64

	mu sync.Mutex
	// connections are oldest first. Some may have closed since the last sweep.
	connections []*connection
}

func (p *port) accept(raw net.Conn) *connection {
	c := &connection{Connection: access.NewConnection(raw), port: p, raw: raw}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.accepted.Add(1)%int64(max(1, p.limit/sweepsPerLimit)) == 0 {
		p.sweep()
	}
	p.connections = append(p.connections, c)
	return c
}

// sweep closes first the oldest connections that never had a call admitted, and then those that have been idle longest.
func (p *port) sweep() {
	p.connections = slices.DeleteFunc(p.connections, (*connection).isClosed)
	type idleConnection struct {
		net.Conn
		lastCall int64
	}
	var idle []idleConnection
	unadmitted := 0
	for _, c := range p.connections {
		if c.calls.Load() > 0 {
			continue
		}
		lastCall := c.lastCall.Load()
		idle = append(idle, idleConnection{c.raw, lastCall})
		if lastCall == 0 {
			unadmitted++
		}
	}
	excess := max(len(idle)-p.limit, unadmitted-maxUnadmitted)
	if excess <= 0 {
		return
	}
	slices.SortStableFunc(idle, func(a, b idleConnection) int { return cmp.Compare(a.lastCall, b.lastCall) })
	for _, c := range idle[:excess] {
		_ = c.Close() // Its server may have closed it meanwhile.
	}
	p.closed.Add(float64(excess))
}

// keepConnection marks a call's connection as in use.
func keepConnection(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if c := connectionOf(stream.Context()); c != nil {
		c.calls.Add(1)
		defer func() {
			c.lastCall.Store(c.port.accepted.Load())
			c.calls.Add(-1)
		}()
	}
	return next(service, stream)
}

func connectionOf(ctx context.Context) *connection {
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(*connectionInfo); ok {
			return info.connection
		}
	}
	c, _ := ctx.Value(connectionKey{}).(*connection)
	return c
}

type connectionKey struct{}

// ConnContext must be the ConnContext of the http.Server. It counts a connection, and lets a request's caller be known by it.
func (g *Gate) ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connectionKey{}, g.httpPort.accept(conn))
}

// connectionCredentials do the same for gRPC, around its own credentials with or without TLS.
type connectionCredentials struct {
	credentials.TransportCredentials
	port *port
}

type connectionInfo struct {
	credentials.AuthInfo
	connection *connection
	tls        *tls.ConnectionState
}

func (c connectionCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	info := &connectionInfo{connection: c.port.accept(raw)}
	conn, inner, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	info.AuthInfo = inner
	if secure, ok := inner.(credentials.TLSInfo); ok {
		info.tls = &secure.State
	}
	return conn, info, nil
}
