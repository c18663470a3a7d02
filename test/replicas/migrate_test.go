//go:build e2e

package replicas

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func format1(t *testing.T) *backup.Image {
	file, err := os.Open("../../service/journal/testdata/format1/topoplace.backup")
	must(t, err)
	defer file.Close()
	image, err := backup.Read(file)
	must(t, err)
	return image
}

func recordsOf(t *testing.T, s store.Store) (all store.Batch) {
	var err error
	all.Revision, err = s.Load(t.Context(), func(r store.Record) error {
		all.Writes = append(all.Writes, r.Clone())
		return nil
	})
	must(t, err)
	return all
}

// putFormat1 leaves a prefix as a release of format 1 would have.
func putFormat1(t *testing.T, cluster *etcdrig.Cluster, config etcd.Config) {
	s, frozen := open(t, config), recordsOf(t, format1(t))
	must(t, errors.Join(s.Append(t.Context(), frozen), s.Close()))
	_, err := cluster.Client().Put(t.Context(), config.Prefix+"/head", fmt.Sprintf(`{"format":1,"revision":%d,"write":"old"}`, frozen.Revision))
	must(t, err)
}

func openJournal(t *testing.T, s store.Store) error {
	_, err := journal.Open(t.Context(), s, journal.Options{}, &journal.State{})
	return err
}

func TestReplicasMigrateAFormat1Store(t *testing.T) {
	t.Parallel()
	s := &site{t: t, etcd: etcdrig.Start(t, 1)}
	config := configFor(t, s.etcd)
	putFormat1(t, s.etcd, config)
	for range 2 {
		s.add(client.Options{}, "--etcd-lease=60s", "--etcd-prefix", config.Prefix)
	}
	for _, r := range s.replicas {
		s.expect(r, "GET /v1/reservations/gang", "", http.StatusOK, "371cde731ac6-9")
	}
	s.awaitWarm(s.replicas...)
	head, err := s.etcd.Client().Get(t.Context(), config.Prefix+"/head")
	must(t, err)
	if got := string(head.Kvs[0].Value); !strings.Contains(got, fmt.Sprintf(`"format":%d`, store.FormatVersion)) {
		t.Errorf("the head is %s, which an earlier release would open", got)
	}
}

// The first leader stops after each batch of the migration in turn, and the next takes over.
func TestAMigrationInEtcdThatIsCutShortEndsLikeAWholeOne(t *testing.T) {
	t.Parallel()
	cluster, whole := etcdrig.Start(t, 1), format1(t)
	must(t, openJournal(t, whole))
	for batches, killed := 1, true; killed; batches++ {
		config := configFor(t, cluster)
		config.Prefix += fmt.Sprint(batches)
		putFormat1(t, cluster, config)
		first, left := &ledgertest.TappedStore{Store: open(t, config)}, batches
		first.SetTap(func(_ store.Batch, apply func() error) error {
			left--
			if left < 0 {
				return errors.New("killed")
			}
			return apply()
		})
		killed = openJournal(t, first) != nil
		if !killed && batches < 3 {
			t.Fatalf("the migration took only %d batches, so little was tried", batches)
		}
		must(t, first.Close())
		next := open(t, config)
		must(t, openJournal(t, next))
		if diff := cmp.Diff(recordsOf(t, whole), recordsOf(t, next)); diff != "" {
			t.Fatalf("after a kill at batch %d (-whole +resumed):\n%s", batches, diff)
		}
	}
}
