//go:build e2e

package replicas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/test/etcdrig"
)

const (
	password   = "its password"
	quotaBytes = 8 << 20
)

// guardedSite is one etcd member with authentication on. Its user "topoplace" may read and write the default prefix.
type guardedSite struct {
	*site
	root *clientv3.Client
}

func startGuardedSite(t *testing.T) guardedSite {
	cluster := etcdrig.Launch(t, 1, "http", "--bcrypt-cost=4", fmt.Sprint("--quota-backend-bytes=", quotaBytes))
	cluster.AwaitQuorum()
	addUsers(t, cluster.Client(), "topoplace")
	root, err := clientv3.New(clientv3.Config{Endpoints: cluster.Endpoints, Username: "root", Password: password, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return guardedSite{&site{t: t, etcd: cluster}, root}
}

func (s guardedSite) serve(t *testing.T, flags ...string) *replica {
	r := s.add(client.Options{}, append(flags, shortLease, "--etcd-compact-interval=50ms", "--etcd-user=topoplace", "--etcd-password-file", writeFile(t, password))...)
	s.awaitReady(r)
	return r
}

func (s guardedSite) etcdctl(args ...string) {
	s.t.Helper()
	command := exec.Command("etcdctl", append([]string{"--endpoints", s.etcd.Flag(), "--user", "root:" + password}, args...)...)
	if output, err := command.CombinedOutput(); err != nil {
		s.t.Fatalf("etcdctl %v: %v\n%s", args, err, output)
	}
}

func TestOnlyAnEtcdThatHoldsNothingElseIsCompacted(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name  string
		root  bool
		other func(*testing.T, guardedSite)
		flags []string
		// refusal is what the log says instead of compacting.
		refusal string
	}{
		{name: "alone", root: true},
		{name: "beside the store that a restore left", root: true, other: otherStore("/old")},
		{name: "beside a store at the top", root: true, other: otherStore("/")},
		{name: "a key before the prefix", root: true, other: otherKey("/registry/pods/a"), refusal: "another program's keys"},
		{name: "a key after the prefix", root: true, other: otherKey("vault/core"), refusal: "another program's keys"},
		{name: "a key under the prefix", root: true, other: otherKey(etcd.DefaultPrefix + "/notes"), refusal: "another program's keys"},
		{name: "a key that is named like a head", root: true, other: otherKey("/git/head"), refusal: "another program's keys"},
		{name: "with the operator's consent", root: true, other: otherKey("/registry/pods/a"), flags: []string{"--etcd-compact-shared"}},
		{name: "as a user who cannot look", refusal: "give it the root role"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := startGuardedSite(t)
			if tc.root {
				s.etcdctl("user", "grant-role", "topoplace", "root")
			}
			if tc.other != nil {
				tc.other(t, s)
			}
			r := s.serve(t, tc.flags...)
			s.addNodes(2, "cpu=2 memory=1Gi")
			compacted := func(ctx context.Context) bool {
				return errors.Is(errorOf(s.root.Get(ctx, "any", clientv3.WithRev(1))), rpctypes.ErrCompacted)
			}
			etcdrig.Eventually(t, "a compaction or its refusal", func(ctx context.Context) error {
				if compacted(ctx) || strings.Contains(r.Log(), "is not compacted") {
					return nil
				}
				return errors.New("neither has happened")
			})
			if compacted(t.Context()) != (tc.refusal == "") || !strings.Contains(r.Log(), tc.refusal) {
				t.Errorf("compacted: %v; want the refusal %q", compacted(t.Context()), tc.refusal)
			}
		})
	}
}

func otherKey(key string) func(*testing.T, guardedSite) {
	return func(t *testing.T, s guardedSite) { must(t, errorOf(s.root.Put(t.Context(), key, `{"format": 1}`))) }
}

func otherStore(prefix string) func(*testing.T, guardedSite) {
	return func(t *testing.T, s guardedSite) {
		other := open(t, etcd.Config{Endpoints: s.etcd.Endpoints, Prefix: prefix, User: "root", PasswordFile: writeFile(t, password)})
		must(t, other.Append(t.Context(), batch(1, 3, 1)))
	}
}

// The commands are those of docs/operating/replicas.md.
func TestFullEtcdShowsInTheMetricsAndHasAWayOut(t *testing.T) {
	t.Parallel()
	s := startGuardedSite(t)
	r := s.serve(t)
	s.addNodes(1, "cpu=2 memory=1Gi")
	fullness := func() float64 {
		_, page, err := r.fetch(t.Context(), "GET /metrics", "")
		must(t, err)
		value := func(name string) float64 {
			found := regexp.MustCompile(`(?m)^topoplace_etcd_` + name + `_bytes\{member="` + s.etcd.Flag() + `"\} (\S+)$`).FindStringSubmatch(page)
			if found == nil {
				t.Fatalf("there is no metric of etcd's %s", name)
			}
			number, err := strconv.ParseFloat(found[1], 64)
			must(t, err)
			return number
		}
		if value("quota") != quotaBytes || value("in_use") > value("size") {
			t.Fatalf("quota %v, size %v, in use %v", value("quota"), value("size"), value("in_use"))
		}
		return value("size") / quotaBytes
	}
	if got := fullness(); got > 0.1 {
		t.Errorf("a new etcd is %.2f full", got)
	}

	var err error
	for err == nil {
		err = errorOf(s.root.Put(t.Context(), "filler", strings.Repeat("x", 256<<10)))
	}
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatal(err)
	}
	if _, err := r.Reserve(t.Context(), gang("refused", 1)); err == nil {
		t.Error("a full etcd took a reservation")
	}
	if got := fullness(); got < 0.8 {
		t.Errorf("a full etcd is %.2f full", got)
	}

	status, err := s.root.Status(t.Context(), s.etcd.Endpoints[0])
	must(t, err)
	s.etcdctl("compact", "--physical", strconv.FormatInt(status.Header.Revision, 10))
	s.etcdctl("defrag")
	s.etcdctl("alarm", "disarm")
	reserve(t, r.Client, gang("granted", 1))
	s.expect(r, "GET /readyz", "", http.StatusOK, "ok")
	if got := fullness(); got > 0.2 {
		t.Errorf("a mended etcd is %.2f full", got)
	}
}
