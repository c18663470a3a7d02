//go:build e2e

package replicas

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/test/etcdrig"
)

// Cluster sync and the scheduler extender are an extension.
func TestExtensionsRunOnTheLeaderAlone(t *testing.T) {
	t.Parallel()
	s := &site{t: t, etcd: etcdrig.Start(t, 1)}
	var running atomic.Int32
	var synced atomic.Bool
	start := func(name string) (*servertest.Server, *replica) {
		started := servertest.Start(t, func(c *server.Config) {
			c.Etcd = &etcd.Config{Endpoints: s.etcd.Endpoints, Lease: time.Minute}
			c.Extensions = append(c.Extensions, func(*api.Backend) (server.Extension, error) {
				return server.Extension{
					Name: "sync", Pattern: "POST /extender/",
					Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						body, err := io.ReadAll(r.Body)
						fmt.Fprintln(w, name, "read", string(body), err)
					}),
					Run: func(ctx context.Context) error {
						if running.Add(1) != 1 {
							t.Error("it runs twice")
						}
						<-ctx.Done()
						running.Add(-1)
						return nil
					},
					Ready: func() error { return map[bool]error{false: errors.New("not synced")}[synced.Load()] },
				}, nil
			})
		})
		return started, &replica{grpc: started.GRPCAddr(), url: started.URL(), http: &http.Client{Transport: &http.Transport{}}}
	}
	leader, first := start("first")
	s.expect(first, "GET /readyz", "", http.StatusServiceUnavailable, "sync")
	_, second := start("second")
	s.expect(second, "POST /extender/filter", "a pod", http.StatusOK, "first read a pod <nil>")
	s.expect(second, "GET /readyz", "", http.StatusServiceUnavailable, "leader")
	synced.Store(true)
	s.awaitReady(first, second)

	leader.Stop()
	s.expect(second, "POST /extender/filter", "a pod", http.StatusOK, "second read a pod <nil>")
}
