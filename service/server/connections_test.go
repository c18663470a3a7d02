package server_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/connectivity"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

const fewConnections = 4

func startWithFewConnections(t *testing.T) *servertest.Server {
	return servertest.Start(t, func(c *server.Config) { c.Limits.IdleConnections = fewConnections })
}

func connect(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// connectSilently opens connections that send nothing, and waits until the server has closed all that are past its limit.
// That is sooner than it would give up on their first bytes.
func connectSilently(t *testing.T, address string) {
	t.Helper()
	const count = 5 * fewConnections
	ended, deadline := make(chan error, count), time.Now().Add(9*time.Second)
	for range count {
		conn := connect(t, address)
		must(t, conn.SetReadDeadline(deadline))
		go func() {
			_, err := io.Copy(io.Discard, conn)
			ended <- err
		}()
	}
	for closed := range count - fewConnections - 1 {
		if errors.Is(<-ended, os.ErrDeadlineExceeded) {
			t.Fatalf("the server closed only %d of %d idle connections", closed, count)
		}
	}
}

func TestSilentConnectionsToGRPCMakeWayForCallers(t *testing.T) {
	s := startWithFewConnections(t)
	agent := s.Dial(client.Options{})
	_, err := agent.GetStatus(t.Context(), &pb.GetStatusRequest{})
	must(t, err)
	var watches []pb.PlacementService_WatchClient
	for range 2 * fewConnections {
		watch, err := s.Dial(client.Options{}).Watch(t.Context(), &pb.WatchRequest{})
		must(t, err)
		_, err = watch.Recv()
		must(t, err)
		watches = append(watches, watch)
	}

	connectSilently(t, s.GRPCAddr())
	if state := agent.Conn().GetState(); state != connectivity.Ready {
		t.Errorf("a caller's connection is %s", state)
	}
	_, err = s.Client.SetQuota(t.Context(), &pb.SetQuotaRequest{Namespace: "lab", Hard: map[string]string{"cpu": "1"}})
	must(t, err)
	for _, watch := range watches {
		_, err := watch.Recv()
		must(t, err)
	}
}

func TestHTTPClosesTheConnectionThatIsIdleLongest(t *testing.T) {
	s := startWithFewConnections(t)
	call := func(conn net.Conn) error {
		fmt.Fprint(conn, "GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	regular, forgotten := connect(t, s.HTTPAddr()), connect(t, s.HTTPAddr())
	must(t, errors.Join(call(regular), call(forgotten)))
	connectSilently(t, s.HTTPAddr())
	must(t, call(forgotten))
	for range 2 * fewConnections {
		must(t, errors.Join(call(connect(t, s.HTTPAddr())), call(regular)))
	}
	if call(forgotten) == nil {
		t.Error("the connection that was idle longest is still open")
	}
}

func TestIdleConnectionsAreClosedInTime(t *testing.T) {
	s := servertest.Start(t, func(c *server.Config) { c.Limits.IdleTime = 200 * time.Millisecond })
	for range 2 {
		_, err := s.Client.GetStatus(t.Context(), &pb.GetStatusRequest{})
		must(t, err)
		eventually(t, "gRPC closes the connection", func() bool { return s.Client.Conn().GetState() == connectivity.Idle })
	}
	conn := connect(t, s.HTTPAddr())
	fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
	must(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
	_, err := io.Copy(io.Discard, conn)
	must(t, err)
}
