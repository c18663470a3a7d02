package ledger

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/bolt"
)

func (r *rig) backup() (image *backup.Image) {
	r.t.Helper()
	r.ok(r.Backup(r.ctx, func(file io.Reader) (err error) {
		image, err = backup.Read(file)
		return err
	}))
	return image
}

// restore moves the rig to a new folder, with a copy of a store.
func (r *rig) restore(from store.Store) {
	r.t.Helper()
	r.stop()
	r.dir = r.t.TempDir()
	into := must(bolt.Open(r.dir))
	r.ok(errors.Join(errorOf(Restore(r.ctx, from, into, alice)), into.Close()))
	r.start()
}

func (r *rig) problems(s store.Store) string {
	return strings.Join(must(Verify(r.ctx, s)).Problems, "; ")
}

// The history is so short that checkpoints and compaction run between the commits.
func TestBackupsUnderLoadAreConsistentAndRestoreTheState(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Events: Retention{Bytes: 32 << 10}, Inventory: Retention{Bytes: 8 << 10}})
	var callers sync.WaitGroup
	for seed := range 4 {
		callers.Go(func() {
			for calls, left := fleettest.Rand(seed), 200; left > 0; left-- {
				_ = randomCall(calls, r) // Many are refused.
			}
		})
	}
	for range 30 {
		acknowledged := r.report("c1", report(twoSockets, fmt.Sprint("at=", r.revision())))
		image := r.backup()
		equal(t, "it has what was acknowledged", image.Info.Revision >= acknowledged, true)
		equal(t, "problems", r.problems(image), "")
	}
	callers.Wait()
	want := r.view()
	r.restore(r.backup())
	got := r.view()
	// What ended lately is listed from memory, and after a start only as far as history is kept.
	ended := cmpopts.IgnoreMapEntries(func(key string, _ []memberView) bool {
		return strings.Contains(key, string(fleet.Released)) || strings.Contains(key, string(fleet.Replaced))
	})
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), ended); diff != "" {
		t.Errorf("(-backed up +restored):\n%s", diff)
	}
}

func TestStalledBackupsHoldUpNothingAndAreBounded(t *testing.T) {
	spool := t.TempDir()
	r := newRig(t, Options{SpoolFolders: []string{filepath.Join(spool, "missing"), spool}})
	r.nodes("a1")
	var stall func(left int)
	stall = func(left int) {
		if left == 0 {
			r.refused(r.Backup(r.ctx, nil), ReasonOverloaded)
			r.reserve("job", "cpu=2")
			r.restart() // bbolt would wait for a read that was still open.
			return
		}
		r.ok(r.Backup(r.ctx, func(file io.Reader) error {
			stall(left - 1)
			equal(t, "the revision", must(backup.Check(file)).Revision, 1)
			return nil
		}))
	}
	first := r.Ledger
	stall(MaxBackups)
	equal(t, "backups sent", first.Backups(), MaxBackups)
	equal(t, "files left behind", len(must(os.ReadDir(spool))), 0)
}

func TestRestoreRefusesAUsedStoreAndWritesOnce(t *testing.T) {
	r := newRig(t, Options{})
	image := r.backup()
	if _, err := Restore(r.ctx, image, r.disk, alice); !errors.Is(err, ErrNotEmpty) {
		t.Errorf("got %v, want ErrNotEmpty", err)
	}
	batches, into := 0, &tappedStore{Store: must(bolt.Open(t.TempDir()))}
	defer into.Close()
	into.setTap(func(_ store.Batch, apply func() error) error {
		batches++
		return apply()
	})
	must(Restore(r.ctx, image, into, alice))
	equal(t, "batches", batches, 1)
	equal(t, "paused", must(Verify(r.ctx, into)).Paused, true)
}

func TestVerifyFindsBrokenInvariants(t *testing.T) {
	reservation := func(r *rig, name string, edit func(*stored.Reservation)) store.Record {
		encoded := encodeRecord(r.get(name)).(*stored.Reservation)
		edit(encoded)
		return store.Record{Table: tableCurrent, Key: keyOf(r.get(name)), Value: new(marshaller).bytes(encoded)}
	}
	for want, spoil := range map[string]func(*rig) store.Record{
		"revision 1 has 0 changes":   func(*rig) store.Record { return store.Record{Table: tableInventory, Key: revisionKey(1)} },
		"not what its last change":   func(r *rig) store.Record { return store.Record{Table: tableCurrent, Key: keyOf(r.get("one"))} },
		"does not match the changes": func(*rig) store.Record { return store.Record{Table: tableEvents, Key: revisionKey(2)} },
		"default/two has CPUs": func(r *rig) store.Record {
			return reservation(r, "two", func(two *stored.Reservation) { two.Members[0].Cpus = r.get("one").Members[0].CPUs.String() })
		},
		"default/two has device": func(r *rig) store.Record {
			return reservation(r, "two", func(two *stored.Reservation) { two.Members[0].Devices[0].Id = r.get("one").Members[0].Devices[0].ID })
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, Options{})
			r.nodes("a1")
			r.reserve("one", "cpu=2 gpu=1")
			last := r.reserve("two", "cpu=2 gpu=1").Revision
			record := spoil(r)
			r.checkpoint()
			equal(t, "problems before", r.problems(r.disk), "")
			r.ok(r.disk.Append(r.ctx, store.Batch{Expect: last, Revision: last, Writes: []store.Record{record}}))
			if got := r.problems(r.disk); !strings.Contains(got, want) {
				t.Errorf("got %q", got)
			}
		})
	}
}

// checkpoint closes the ledger, but not its store, and folds in the tail.
func (r *rig) checkpoint() {
	r.ok(r.Close())
	j := r.journal.Load()
	r.ok(j.upkeep(r.ctx, j.events.tail.closed.Add(checkpointAge)))
}
