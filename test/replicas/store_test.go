//go:build e2e

package replicas

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/store/storetest"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func TestStoreSuite(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.Start(t, 1)
	storetest.Run(t, func(t *testing.T) func() (store.Store, error) {
		return func() (store.Store, error) { return etcd.Open(t.Context(), configFor(t, cluster)) }
	})
}

// configFor gives each test a prefix, and a lease that outlasts any load on the machine.
func configFor(t *testing.T, cluster *etcdrig.Cluster) etcd.Config {
	return etcd.Config{Endpoints: cluster.Endpoints, Prefix: "/" + t.Name(), Lease: time.Minute}
}

func open(t *testing.T, config etcd.Config) *etcd.Store {
	t.Helper()
	s, err := etcd.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// batch fills records with the revision that it leaves.
func batch(revision int64, records, size int) store.Batch {
	b := store.Batch{Expect: revision - 1, Revision: revision}
	for i := range records {
		b.Writes = append(b.Writes, store.Record{Table: "log", Key: fmt.Append(nil, i), Value: bytes.Repeat([]byte{byte(revision)}, size)})
	}
	return b
}

// wholeRevision expects exactly what the last batch wrote, and returns its revision.
func wholeRevision(t *testing.T, s store.Store, records int) int64 {
	t.Helper()
	counts := map[byte]int{}
	revision, err := s.Load(t.Context(), func(r store.Record) error {
		counts[r.Value[len(r.Value)-1]]++
		return nil
	})
	if must(t, err); len(counts) != 1 || counts[byte(revision)] != records {
		t.Fatalf("at revision %d, the records by their batches are %v", revision, counts)
	}
	return revision
}

// watchPrefix returns a function that waits for the next change under a prefix.
func watchPrefix(t *testing.T, c *clientv3.Client, prefix string) (await func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	changes := c.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-changes
	return func() {
		t.Helper()
		defer cancel()
		if change := <-changes; len(change.Events) == 0 {
			t.Fatalf("nothing was written under %s", prefix)
		}
	}
}

func TestStore(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.Start(t, 1)
	raw := cluster.Client()
	for name, test := range map[string]func(*testing.T, etcd.Config, *clientv3.Client){
		"one process leads":                   testExclusion,
		"a deposed leader writes nothing":     testFence,
		"an interrupted batch is all or none": testInterruption,
		"a long value gives way to a short":   testShrinking,
		"damage is reported":                  testDamage,
	} {
		t.Run(name, func(t *testing.T) { test(t, configFor(t, cluster), raw) })
	}
	// Compaction reaches every prefix, so it comes last.
	t.Run("its space stays level", func(t *testing.T) { testLevelSpace(t, configFor(t, cluster), raw) })
}

func testExclusion(t *testing.T, config etcd.Config, _ *clientv3.Client) {
	first := open(t, config)
	if _, err := etcd.Open(t.Context(), config); !errors.Is(err, store.ErrLocked) {
		t.Errorf("got %v, want the store to be in use", err)
	}
	must(t, first.Close())
	open(t, config)
}

// Each round is a race between the write and the news of the deposition, which the write must lose either way.
func testFence(t *testing.T, config etcd.Config, raw *clientv3.Client) {
	for round := range int64(40) {
		s := open(t, config)
		must(t, s.Append(t.Context(), batch(round+1, 1, 1)))
		_, err := raw.Delete(t.Context(), config.Prefix+"/leader")
		must(t, err)
		if err := s.Append(t.Context(), batch(round+2, 1, 1)); !errors.Is(err, etcd.ErrNotLeader) {
			t.Fatalf("round %d: got %v, want the loss of the leadership", round, err)
		}
	}
}

func testInterruption(t *testing.T, config etcd.Config, raw *clientv3.Client) {
	const records, size = 1500, 2000
	s := open(t, config)
	must(t, s.Append(t.Context(), batch(1, records, size)))
	reader, err := etcd.Connect(config)
	must(t, err)
	defer reader.Close()
	revision := int64(1)
	for _, step := range []struct {
		prefix    string
		published bool
	}{{"/staged/", false}, {"/head", true}, {"/records/", true}} {
		reached := watchPrefix(t, raw, config.Prefix+step.prefix)
		var writing sync.WaitGroup
		writing.Go(func() { _ = s.Append(t.Context(), batch(revision+1, records, size)) }) // Its fate is read back below.
		reached()
		must(t, s.Close())
		writing.Wait()

		view, err := reader.View(t.Context())
		must(t, err)
		seen := wholeRevision(t, view, records)
		if step.published && seen != revision+1 {
			t.Fatalf("a batch that had reached %s is lost", step.prefix)
		}
		// The next leader's first write finishes or drops what was left.
		s, revision = open(t, config), seen
		must(t, s.Append(t.Context(), store.Batch{Expect: revision, Revision: revision}))
		left, err := raw.Get(t.Context(), config.Prefix+"/staged/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		if must(t, err); wholeRevision(t, s, records) != revision || left.Count != 0 {
			t.Fatalf("after %s: %d chunks are left, or the revision is not %d", step.prefix, left.Count, revision)
		}
	}
}

func testShrinking(t *testing.T, config etcd.Config, _ *clientv3.Client) {
	s := open(t, config)
	for i, size := range []int{3 << 20, 1, 600 << 10, 256<<10 - 12, 256<<10 - 11} {
		written := batch(int64(i+1), 1, size)
		must(t, s.Append(t.Context(), written))
		var got []byte
		must(t, s.Scan(t.Context(), store.Range{Table: "log"}, func(r store.Record) error {
			got = append(got, r.Value...)
			return nil
		}))
		if !bytes.Equal(got, written.Writes[0].Value) {
			t.Errorf("wrote %d bytes, and read %d", size, len(got))
		}
	}
}

func testDamage(t *testing.T, config etcd.Config, raw *clientv3.Client) {
	for i, tc := range []struct {
		key, value string
		want       error
	}{
		{"/records/log/30", "not a sealed value", store.ErrDamaged},
		{"/records/log/30.00000001", "too short", store.ErrDamaged},
		{"/records/log/not-hex", "x", store.ErrDamaged},
		{"/head", "{}", store.ErrDamaged},
		{"/head", `{"format": 1, "write": "lost", "staged": true}`, store.ErrDamaged},
		{"/head", `{"format": 1000}`, store.ErrNewerFormat},
	} {
		own := config
		own.Prefix += fmt.Sprint(i)
		s := open(t, own)
		must(t, s.Append(t.Context(), batch(1, 1, 300<<10)))
		_, err := raw.Put(t.Context(), own.Prefix+tc.key, tc.value)
		must(t, err)
		if _, err := s.Load(t.Context(), func(store.Record) error { return nil }); !errors.Is(err, tc.want) {
			t.Errorf("%s = %s: got %v, want %v", tc.key, tc.value, err, tc.want)
		}
	}
}

func testLevelSpace(t *testing.T, config etcd.Config, raw *clientv3.Client) {
	const rounds, size = 100, 200 << 10
	_, err := raw.Delete(t.Context(), "/", clientv3.WithPrefix())
	must(t, err)
	config.CompactInterval = 100 * time.Millisecond
	s := open(t, config)
	for round := range int64(rounds) {
		must(t, s.Append(t.Context(), batch(round+1, 1, size)))
	}
	etcdrig.Eventually(t, "etcd to give up the old versions", func(ctx context.Context) error {
		// etcd frees pages only as it writes.
		if err := s.Append(ctx, store.Batch{Expect: rounds, Revision: rounds}); err != nil {
			return err
		}
		status, err := raw.Status(ctx, config.Endpoints[0])
		if err == nil && status.DbSizeInUse > rounds*size/10 {
			err = fmt.Errorf("%d bytes are in use", status.DbSizeInUse)
		}
		return err
	})
}

func TestStoreWithTLSAndAUser(t *testing.T) {
	t.Parallel()
	host, _, err := net.SplitHostPort(etcdrig.FreeAddresses(t, 1)[0])
	must(t, err)
	p := newPKI(t, host)
	cluster := etcdrig.Launch(t, 1, "https", "--cert-file="+p.server.CertFile, "--key-file="+p.server.KeyFile,
		"--client-cert-auth", "--trusted-ca-file="+p.authority.CertFile, "--bcrypt-cost=4")
	files := p.caller("replica", access.Admin)
	config := etcd.Config{
		Endpoints: cluster.Endpoints, Lease: time.Minute, CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile,
		User: "topoplace", PasswordFile: writeFile(t, "its password\r\n"),
	}
	enableUsers(t, p, config)
	s := open(t, config)
	must(t, s.Append(t.Context(), batch(1, 200, 1)))
	wholeRevision(t, s, 200)
	connection, err := etcd.Connect(config)
	must(t, err)
	defer connection.Close()
	if members, err := connection.Space(t.Context()); err != nil || len(members) != 1 || members[0].Quota != 2<<30 {
		t.Errorf("etcd's space over TLS: %+v, %v", members, err)
	}

	for want, spoil := range map[string]func(*etcd.Config){
		"authentication failed": func(c *etcd.Config) { c.PasswordFile = writeFile(t, "another") },
		"permission denied":     func(c *etcd.Config) { c.Prefix = "/another" },
		"unknown authority":     func(c *etcd.Config) { c.CAFile, c.User, c.PasswordFile = newPKI(t).authority.CertFile, "", "" },
	} {
		wrong := config
		spoil(&wrong)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		if _, err := etcd.Open(ctx, wrong); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		cancel()
	}
}

func enableUsers(t *testing.T, p pki, config etcd.Config) {
	pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
	must(t, err)
	security := p.trust()
	security.Certificates = []tls.Certificate{pair}
	c, err := clientv3.New(clientv3.Config{Endpoints: config.Endpoints, TLS: security, Logger: zap.NewNop()})
	must(t, err)
	defer c.Close()
	etcdrig.Eventually(t, "etcd", func(ctx context.Context) error { return errorOf(c.Get(ctx, "any")) })
	addUsers(t, c, config.User)
}

// addUsers turns authentication on, with root and a user who has the default prefix and nothing else.
func addUsers(t *testing.T, c *clientv3.Client, user string) {
	ctx, prefix := t.Context(), etcd.DefaultPrefix+"/"
	for _, name := range []string{"root", user} {
		must(t, errors.Join(errorOf(c.UserAdd(ctx, name, password)), errorOf(c.RoleAdd(ctx, name)), errorOf(c.UserGrantRole(ctx, name, name))))
	}
	must(t, errorOf(c.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))))
	must(t, errorOf(c.AuthEnable(ctx)))
}

func errorOf[T any](_ T, err error) error { return err }
