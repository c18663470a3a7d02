//go:build e2e

package replicas

import (
	"fmt"
	"testing"
	"time"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/store/storetest"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func TestStoreSuite(t *testing.T) {
	t.Parallel()
	cluster, stores := etcdrig.Start(t, 1), 0
	storetest.Run(t, func(t *testing.T) func() (store.Store, error) {
		stores++
		config := etcd.Config{Endpoints: cluster.Endpoints, Prefix: fmt.Sprint("/suite", stores), Lease: time.Minute}
		return func() (store.Store, error) { return etcd.Open(t.Context(), config) }
	})
}
