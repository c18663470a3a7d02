package server

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

const (
	// leaderHealth is the name under which gRPC's health service says that a replica leads and is ready.
	leaderHealth = "topoplace.leader"
	checkPeriod  = 250 * time.Millisecond
	checkTimeout = 2 * time.Second
	// retirement lets a leader that hands over finish its last replies.
	retirement = time.Second
	// maxReplyBytes is above any reply that a leader makes.
	maxReplyBytes = 1 << 30
)

// link is a follower's connections to one leader.
type link struct {
	to        contact
	log       *slog.Logger
	conn      *grpc.ClientConn
	transport *http.Transport
	scheme    string
	healthy   atomic.Bool

	open  context.Context
	close context.CancelFunc
}

func newLink(to contact, log *slog.Logger) (*link, error) {
	config, err := to.Pass.TLS()
	if err != nil {
		return nil, err
	}
	l := &link{to: to, log: log, scheme: "http", transport: &http.Transport{
		TLSClientConfig: config, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, DisableCompression: true,
	}}
	security := insecure.NewCredentials()
	if config != nil {
		l.scheme, security = "https", credentials.NewTLS(config)
	}
	if l.conn, err = grpc.NewClient("passthrough:///"+to.GRPC, grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}, MinConnectTimeout: 10 * time.Second,
		}),
	); err != nil {
		return nil, err
	}
	l.open, l.close = context.WithCancel(context.Background())
	return l, nil
}

// retire ends the calls that a former leader still has not answered after a moment. It does not wait.
func (l *link) retire() error {
	time.AfterFunc(retirement, func() {
		l.close()
		_ = l.conn.Close() // It fails only if it is closed already.
		l.transport.CloseIdleConnections()
	})
	return nil
}

// check follows the leader's health until ctx ends, and tells of each change.
func (l *link) check(ctx context.Context, changed func()) error {
	health := grpc_health_v1.NewHealthClient(l.conn)
	for reached := true; ctx.Err() == nil; sleep(ctx, checkPeriod) {
		asking, cancel := context.WithTimeout(ctx, checkTimeout)
		reply, err := health.Check(asking, &grpc_health_v1.HealthCheckRequest{Service: leaderHealth})
		cancel()
		if err != nil && reached && ctx.Err() == nil {
			l.log.Warn("cannot reach the leader", "leader", l.to.GRPC, "error", err)
		}
		reached = err == nil
		if healthy := reply.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING; l.healthy.Swap(healthy) != healthy {
			changed()
		}
	}
	return nil
}

// ServeHTTP passes on a request that the gate has admitted.
func (l *link) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(l.open, cancel)()
	clear(w.Header()) // The leader sets them all.
	proxy := httputil.ReverseProxy{
		Transport: l.transport, Rewrite: l.rewrite, ErrorLog: slog.NewLogLogger(l.log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			l.log.Debug("cannot pass a request to the leader", "error", err)
			api.WriteError(w, api.Errorf(pb.ErrorReason_NOT_READY, "the leader, %s, does not answer", l.to.GRPC))
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// rewrite leaves out what this replica has already checked: the leader may not know the name that it was called by.
func (l *link) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = l.scheme, l.to.HTTP, "localhost"
	for _, checked := range []string{"Authorization", "Origin", "Sec-Fetch-Site"} {
		r.Out.Header.Del(checked)
	}
	r.Out.Header.Set(access.VoucherHeader, l.to.Pass.Vouch(access.FromContext(r.In.Context())))
}
