// Package etcd keeps a store's records in etcd, and elects the one process that may write them.
//
// A process leads while a key bound to its lease exists, and every transaction
// that writes compares that key, so a deposed leader changes nothing. A batch
// that is too large for one transaction is staged in chunks and published by one
// write; readers lay a published batch over the records until it has been copied
// into them. Requests are repeated across the loss of an etcd member, for as
// long as the leadership lasts.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// connectTimeout bounds signing in, and Open's first contact.
	connectTimeout = 10 * time.Second
	retryPause     = 50 * time.Millisecond
)

// attemptTimeouts bound the attempts at one request. A frozen member keeps its
// connections open, so only a time-out moves the request on to the next member.
var attemptTimeouts = wait.Backoff{Duration: time.Second, Factor: 2, Steps: 4}

// Cluster is a connection to etcd. It is safe for concurrent use.
type Cluster struct {
	config Config
	client *clientv3.Client
	// http reads the members' metrics.
	http *http.Transport
	keys layout
	// abandoned is the lease of this process's last term, once that has ended.
	abandoned atomic.Int64
}

// Connect checks the configuration and its files. It waits for etcd only where it has a user to sign in.
func Connect(config Config) (*Cluster, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	config.Prefix, config.Lease = cmp.Or(config.Prefix, DefaultPrefix), cmp.Or(config.Lease, DefaultLease)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	security, errTLS := config.loadTLS()
	password, errPassword := config.password()
	if err := errors.Join(errTLS, errPassword); err != nil {
		return nil, err
	}
	settings := clientv3.Config{
		Endpoints: config.Endpoints, TLS: security, Username: config.User, Password: password, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(noteFailure),
			grpc.WithDisableServiceConfig(), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"` + balancerName + `": {}}]}`),
			// gRPC's own back-off reaches two minutes, which would outlast the outage.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff: backoff.Config{BaseDelay: retryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: connectTimeout,
			}),
		},
	}
	if config.User != "" {
		settings.DialTimeout = connectTimeout
	}
	client, err := clientv3.New(settings)
	if err != nil {
		return nil, fmt.Errorf("etcd at %s: %w", strings.Join(config.Endpoints, ","), err)
	}
	return &Cluster{
		config: config, client: client, keys: layout(strings.TrimSuffix(config.Prefix, "/") + "/"),
		http: &http.Transport{TLSClientConfig: security.Clone(), DisableKeepAlives: true},
	}, nil
}

// Close ends the connection. Close a Store that leads first, or its lease is left to expire.
func (c *Cluster) Close() error {
	if err := c.client.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

type failureKey struct{}

// noteFailure keeps gRPC's account of a failure, such as a refused certificate,
// which etcd's client replaces with the context's error.
func noteFailure(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if last, ok := ctx.Value(failureKey{}).(*atomic.Pointer[error]); ok && err != nil {
		last.Store(&err)
	}
	return err
}

// retry repeats a request, which must be safe to repeat, until etcd answers it or ctx ends.
func retry[T any](ctx context.Context, request func(context.Context) (T, error)) (reply T, err error) {
	var last atomic.Pointer[error]
	// A member that has no leader then refuses at once, so the time-outs do not grow while etcd lacks its quorum.
	ctx = clientv3.WithRequireLeader(context.WithValue(ctx, failureKey{}, &last))
	timeouts := attemptTimeouts
	timeout := timeouts.Step()
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		reply, err = request(attempt)
		timedOut := attempt.Err() != nil
		cancel()
		switch {
		case err == nil:
			return reply, nil
		case timedOut:
			timeout = timeouts.Step()
		case !transient(err):
			return reply, fmt.Errorf("etcd: %w", err)
		}
		sleep(ctx, retryPause)
	}
	if failure := last.Load(); failure != nil {
		return reply, fmt.Errorf("etcd: %w (%s)", context.Cause(ctx), status.Convert(*failure).Message())
	}
	return reply, fmt.Errorf("etcd: %w", context.Cause(ctx))
}

func transient(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	// A member reports its own time-outs and its shutdown with the last two.
	return code == codes.Unavailable || errors.Is(err, rpctypes.ErrTooManyRequests) || errors.Is(err, context.DeadlineExceeded) ||
		code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Unknown && strings.Contains(err.Error(), "context ")
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (c *Cluster) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return retry(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return c.client.Get(ctx, key, options...) })
}

func (c *Cluster) txn(ctx context.Context, conditions []clientv3.Cmp, then []clientv3.Op, otherwise ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return retry(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.client.Txn(ctx).If(conditions...).Then(then...).Else(otherwise...).Commit()
	})
}
