package replica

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
	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// LeaderHealthService is the name under which gRPC's health service says that a replica leads and is ready.
const LeaderHealthService = "topoplace.leader"

const (
	healthPeriod  = 250 * time.Millisecond
	healthTimeout = 2 * time.Second
	// closeDelay lets a leader that hands over finish its last replies.
	closeDelay = time.Second
	// maxReplyBytes is above any reply that a leader makes.
	maxReplyBytes = 1 << 30
)

// leaderConn is a follower's gRPC and HTTP connections to one leader.
type leaderConn struct {
	contact Contact
	log     *slog.Logger
	grpc    *grpc.ClientConn
	http    *http.Transport
	scheme  string
	healthy atomic.Bool

	open  context.Context
	close context.CancelFunc
}

func dialLeader(contact Contact, log *slog.Logger) (*leaderConn, error) {
	config, err := contact.Secret.TLS()
	if err != nil {
		return nil, err
	}
	c := &leaderConn{contact: contact, log: log, scheme: "http", http: &http.Transport{
		TLSClientConfig: config, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, DisableCompression: true,
	}}
	security := insecure.NewCredentials()
	if config != nil {
		c.scheme, security = "https", credentials.NewTLS(config)
	}
	c.grpc, err = grpc.NewClient("passthrough:///"+contact.GRPC, grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}, MinConnectTimeout: 10 * time.Second,
		}),
	)
	if err != nil {
		return nil, err
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c, nil
}

// closeSoon returns at once. The calls that the former leader has not answered after closeDelay are cut off.
func (c *leaderConn) closeSoon() {
	time.AfterFunc(closeDelay, func() {
		c.close()
		_ = c.grpc.Close() // It fails only if it is closed already.
		c.http.CloseIdleConnections()
	})
}

// checkHealth keeps healthy current until ctx ends.
func (c *leaderConn) checkHealth(ctx context.Context, onChange func()) {
	health := grpc_health_v1.NewHealthClient(c.grpc)
	failing := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		asking, cancel := context.WithTimeout(ctx, healthTimeout)
		defer cancel()
		reply, err := health.Check(asking, &grpc_health_v1.HealthCheckRequest{Service: LeaderHealthService})
		if err != nil && !failing && ctx.Err() == nil {
			c.log.Warn("cannot reach the leader", "leader", c.contact.GRPC, "error", err)
		}
		failing = err != nil
		healthy := reply.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
		if c.healthy.Swap(healthy) != healthy {
			onChange()
		}
	}, healthPeriod)
}

// ServeHTTP forwards a request that has been admitted here.
func (c *leaderConn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	clear(w.Header()) // The leader sets them all.
	proxy := httputil.ReverseProxy{
		Transport: c.http, Rewrite: c.rewrite, ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			c.log.Debug("cannot pass a request to the leader", "error", err)
			middleware.WriteError(w, api.Errorf(pb.ErrorReason_NOT_READY, "the leader, %s, does not answer", c.contact.GRPC))
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// rewrite drops the headers that this replica has already checked. The leader
// would refuse them, since it may not know the name that this replica was called by.
func (c *leaderConn) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = c.scheme, c.contact.HTTP, "localhost"
	for _, checked := range []string{"Authorization", "Origin", "Sec-Fetch-Site"} {
		r.Out.Header.Del(checked)
	}
	r.Out.Header.Set(access.ForwardedIdentityHeader, c.contact.Secret.ForwardIdentity(access.FromContext(r.In.Context())))
}
