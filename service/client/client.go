// Package client connects Go programs to a topoplace server, or to any of its
// replicas, and reads the errors that it sends.
//
// A connection is made on the first call and is made again whenever it breaks.
// Certificates and the token are read from their files again as they change.
// Calls are never repeated behind the caller's back.
package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// DefaultServer is where a server listens unless told otherwise.
const DefaultServer = "127.0.0.1:" + defaultPort

// maxMessageBytes lies above the server's own limits, so that the server is the
// one to refuse a request, in its own words.
const maxMessageBytes = 512 << 20

// Options say where the server is and how to prove who is calling.
type Options struct {
	// Server lists addresses, separated by commas: HOST, HOST:PORT, or either
	// after https:// for TLS. The first that answers is used, until it is not ready or a
	// call to it times out. Empty is DefaultServer.
	Server string
	// CAFile holds the authorities that the server's certificate must come from.
	// Without it the system's are used. Setting it turns TLS on.
	CAFile string
	// CertFile and KeyFile identify the caller by mutual TLS. Setting them turns TLS on.
	CertFile, KeyFile string
	// ServerName is the name expected in the server's certificate, where it is
	// not the host that is dialled. Setting it turns TLS on.
	ServerName string
	// TokenFile holds a bearer token.
	TokenFile string
	// PlaintextToken lets the token leave this machine without TLS.
	PlaintextToken bool
	// Timeout bounds each call that is not a stream. Zero is no bound.
	Timeout time.Duration
}

// Client is a connection to the service. It is safe for concurrent use.
type Client struct {
	pb.PlacementServiceClient
	conn *grpc.ClientConn
}

// Dial checks the options and the files that they name. It does not wait for the server.
func Dial(o Options) (*Client, error) {
	servers, err := parseServers(o.Server)
	if err != nil {
		return nil, err
	}
	options, err := securityOptions(o, servers)
	if err != nil {
		return nil, err
	}
	addresses := newRotation(servers.addresses)

	conn, err := grpc.NewClient("topoplace:///"+servers.addresses[0], append(options,
		grpc.WithResolvers(addresses),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
		// gRPC's own back-off reaches two minutes, far longer than a restart or a failover.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second},
			MinConnectTimeout: 10 * time.Second,
		}),
		// A frozen replica keeps its connections open, and only a ping finds it out.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithChainUnaryInterceptor(addresses.unary, withTimeout(o.Timeout)), grpc.WithStreamInterceptor(addresses.stream),
	)...)
	if err != nil {
		return nil, fmt.Errorf("server address %q: %w", o.Server, err)
	}
	return &Client{PlacementServiceClient: pb.NewPlacementServiceClient(conn), conn: conn}, nil
}

// Conn returns the underlying connection, for other services on the same port.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Close ends the connection and the calls on it.
func (c *Client) Close() error { return c.conn.Close() }

func securityOptions(o Options, servers serverList) ([]grpc.DialOption, error) {
	useTLS := servers.https || o.CAFile != "" || o.CertFile != "" || o.KeyFile != "" || o.ServerName != ""
	transport := insecure.NewCredentials()
	if useTLS {
		if servers.http {
			return nil, errors.New("an http:// address cannot be combined with TLS")
		}
		secure, err := newFileTLS(o)
		if err != nil {
			return nil, err
		}
		transport = secure
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if o.TokenFile == "" {
		return options, nil
	}
	if !useTLS && !o.PlaintextToken && !servers.loopback() {
		return nil, ErrPlaintextToken
	}
	token, err := newFileToken(o.TokenFile)
	if err != nil {
		return nil, err
	}
	return append(options, grpc.WithPerRPCCredentials(token)), nil
}

func withTimeout(timeout time.Duration) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
}
