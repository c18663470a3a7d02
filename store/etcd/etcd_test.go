package etcd

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/store"
)

// The tests that need a running etcd are in test/replicas.

func TestBadConfigurationsAreExplained(t *testing.T) {
	local := []string{"127.0.0.1:1"}
	for _, tc := range []struct {
		config Config
		want   string
	}{
		{Config{}, "at least one endpoint"},
		{Config{Endpoints: []string{"localhost"}}, "is not like"},
		{Config{Endpoints: []string{""}}, "is not like"},
		{Config{Endpoints: []string{"ftp://localhost:1"}}, "is not like"},
		{Config{Endpoints: []string{"http://localhost:1/v3"}}, "is not like"},
		{Config{Endpoints: []string{"http://root:secret@localhost:1"}}, "cannot hold credentials"},
		{Config{Endpoints: []string{"https://localhost:1", "http://localhost:2"}}, "cannot be combined with TLS"},
		{Config{Endpoints: local, CertFile: "a"}, "given together"},
		{Config{Endpoints: local, User: "a"}, "given together"},
		{Config{Endpoints: local, Lease: time.Second}, "at least 2s"},
		{Config{Endpoints: local, Lease: 2500 * time.Millisecond}, "whole seconds"},
		{Config{Endpoints: local, CAFile: "etcd_test.go"}, "holds no PEM certificate"},
		{Config{Endpoints: local, User: "a", PasswordFile: "absent"}, "no such file"},
	} {
		if _, err := Connect(tc.config); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v, want %q", tc.config, err, tc.want)
		}
	}
}

func TestExposed(t *testing.T) {
	for endpoints, want := range map[string]bool{
		"localhost:2379,http://[::1]:2379/,127.0.0.2:2379": false, "https://etcd.example:2379": false,
		"localhost:2379,etcd.example:2379": true, "http://192.0.2.1:2379": true,
	} {
		config := Config{Endpoints: strings.Split(endpoints, ",")}
		if err := config.Check(); err != nil || config.Exposed() != want {
			t.Errorf("%s: exposed is %t, with error %v", endpoints, config.Exposed(), err)
		}
	}
}

func TestTransactionsKeepToEtcdsLimits(t *testing.T) {
	const etcdOps, etcdBytes = 128, 3 << 19
	random, keys := rand.New(rand.NewPCG(1, 2)), layout("/p/")
	for _, largest := range []int{2, 20 << 10, 3 << 20} {
		writes := make([]store.Record, min(1000, 30<<20/largest))
		for i := range writes {
			writes[i] = store.Record{Table: "log", Key: []byte{byte(i >> 8), byte(i)}, Value: make([]byte, random.IntN(largest))}
		}
		ops, kept := append(keys.operations(writes), keys.staging("w", writes)...), 0
		for _, run := range transactions(ops) {
			bytes := 0
			for _, op := range run {
				bytes += len(op.KeyBytes()) + len(op.ValueBytes())
			}
			// The last one also has the head, and drops the chunks.
			if kept += len(run); len(run)+2 > etcdOps || bytes > etcdBytes*3/4 {
				t.Errorf("a transaction has %d operations and %d bytes", len(run), bytes)
			}
		}
		if kept != len(ops) {
			t.Errorf("%d of %d operations are kept", kept, len(ops))
		}
	}
}
