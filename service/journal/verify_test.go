package journal_test

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
)

func revisionKey(revision uint64) []byte { return binary.BigEndian.AppendUint64(nil, revision) }

// overwrite changes a store behind its journal's back. A record without a value is deleted.
func overwrite(t *testing.T, s store.Store, records ...store.Record) {
	revision := Must(s.Revision(t.Context()))
	Must(0, s.Append(t.Context(), store.Batch{Expect: revision, Revision: revision, Writes: records}))
}

// checkpointed returns the reservations of a store's checkpoint by name, and their keys.
func checkpointed(t *testing.T, s store.Store) (map[string]*stored.Reservation, map[string][]byte) {
	reservations, keys := map[string]*stored.Reservation{}, map[string][]byte{}
	Must(0, s.Scan(t.Context(), store.Range{Table: "current"}, func(record store.Record) error {
		if record.Key[0] == byte(stored.Kind_KIND_RESERVATION) {
			r := &stored.Reservation{}
			Must(0, proto.Unmarshal(record.Value, r))
			reservations[r.GetName()], keys[r.GetName()] = r, record.Clone().Key
		}
		return nil
	}))
	return reservations, keys
}

func TestVerifyFindsBrokenInvariants(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve one | cpu=2 gpu=1\nreserve two | cpu=2 gpu=1\ncheckpoint\nverify =>")
	reservations, keys := checkpointed(t, r.Disk)
	one := reservations["one"].GetMembers()[0]
	edited := func(edit func(*stored.Member)) store.Record {
		two := proto.CloneOf(reservations["two"])
		edit(two.GetMembers()[0])
		return store.Record{Table: "current", Key: keys["two"], Value: Must(proto.Marshal(two))}
	}
	for want, spoilt := range map[string]store.Record{
		"revision 1 has 0 changes":   {Table: "inventory", Key: revisionKey(1)},
		"not what its last change":   {Table: "current", Key: keys["one"]},
		"does not match the changes": {Table: "events", Key: revisionKey(2)},
		"default/two has CPUs":       edited(func(m *stored.Member) { m.Cpus = one.GetCpus() }),
		"default/two has device":     edited(func(m *stored.Member) { m.Devices = one.GetDevices() }),
	} {
		image := r.TakeBackup()
		overwrite(t, image, spoilt)
		if got := r.Problems(image); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAMissingChangeIsDamage(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve one | cpu=2\nreserve two | cpu=2")
	for _, lost := range []store.Record{{Table: "inventory", Key: revisionKey(1)}, {Table: "events", Key: revisionKey(2)}, {Table: "events", Key: revisionKey(3)}} {
		image := r.TakeBackup()
		overwrite(t, image, lost)
		if _, err := journal.Open(r.Ctx, image, journal.Options{}, &journal.State{}); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("without revision %x: got %v, want ErrDamaged", lost.Key, err)
		}
	}
}

func TestRestoreRefusesAUsedStore(t *testing.T) {
	r := New(t)
	if _, err := journal.Restore(r.Ctx, r.TakeBackup(), r.Disk, Alice.Name); !errors.Is(err, journal.ErrNotEmpty) {
		t.Errorf("got %v, want ErrNotEmpty", err)
	}
}

// A restore that wrote twice could be killed in between, and leave a copy that is not paused.
func TestRestoreWritesOnce(t *testing.T) {
	r := New(t)
	batches, into := 0, &TappedStore{Store: memory.New()}
	into.SetTap(func(_ store.Batch, apply func() error) error {
		batches++
		return apply()
	})
	Must(journal.Restore(r.Ctx, r.TakeBackup(), into, Alice.Name))
	Equal(t, "batches", batches, 1)
	Equal(t, "paused", Must(journal.Verify(r.Ctx, into)).Epoch.Paused, true)
}
