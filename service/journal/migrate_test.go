package journal_test

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/bolt"
)

// editStored passes every stored version of a reservation through edit.
func editStored(t *testing.T, dir, name string, edit func(*stored.Reservation)) {
	edited := func(key, value []byte) []byte {
		var r stored.Reservation
		if len(value) == 0 || key[0] != byte(stored.Kind_KIND_RESERVATION) {
			return value
		}
		Must(0, proto.Unmarshal(value, &r))
		if r.GetName() == name {
			edit(&r)
		}
		return Must(proto.Marshal(&r))
	}
	s := Must(bolt.Open(dir))
	defer s.Close()
	var writes []store.Record
	Must(s.Load(t.Context(), func(record store.Record) error {
		record = record.Clone()
		switch record.Table {
		case "current":
			record.Value = edited(record.Key, record.Value)
		case "events":
			var c stored.Change
			Must(0, proto.Unmarshal(record.Value, &c))
			c.Record, c.Before = edited(c.GetKey(), c.GetRecord()), edited(c.GetKey(), c.GetBefore())
			record.Value = Must(proto.Marshal(&c))
		}
		writes = append(writes, record)
		return nil
	}))
	overwrite(t, s, writes...)
}

// The frozen store has "pod" in its checkpoint, and "batch" only in the changes after that.
func TestAFormat1PodGetsFieldsAndCodes(t *testing.T) {
	for _, tc := range []struct {
		name, renamed, manager string
		want                   *fleet.Pod
	}{
		{"pod", "api", fleet.ManagerKubernetes, &fleet.Pod{Name: "api", UID: "u1", StaticUID: "s1"}},
		{"batch", "api@u1", fleet.ManagerKubernetes, &fleet.Pod{Name: "api", UID: "u1", StaticUID: "s1"}},
		{"pod", "api@u1", fleet.ManagerKubelet, &fleet.Pod{Name: "api", UID: "u1", StaticUID: "s1"}},
		{"pod", "api", "slurm", nil},
	} {
		t.Run(fmt.Sprint(tc.name, " as ", tc.renamed, " of ", tc.manager), func(t *testing.T) {
			dir := thaw(t, 1)
			editStored(t, dir, tc.name, func(r *stored.Reservation) {
				r.Name, r.Source = tc.renamed, tc.manager
				r.Annotations = map[string]string{"topoplace/pod-uid": "u1", "topoplace/static-pod-uid": "s1"}
				r.Members[0].Caveats = []string{"the NUMA node of a device is unknown, so its alignment is too"}
				r.Members[0].Degraded = []string{`CPUs 2-3 are also held by reservation "lab/other"`}
			})
			r := NewIn(t, dir, timeless())
			live := Must(r.GetReservation(r.Ctx, Ref(tc.renamed)))
			first := Must(r.ReservationHistory(r.Ctx, Ref(tc.renamed), history.PageRequest{})).Items[0].Reservation
			for _, m := range []*fleet.Member{live.Members[0], first.Members[0]} {
				Equal(t, "the pod", fmt.Sprint(m.Pod), fmt.Sprint(tc.want))
				Equal(t, "the caveat", m.Caveats[0].Code, fleet.ReasonDeviceNUMAUnknown)
				if m == live.Members[0] && tc.name == "batch" {
					continue // Its node is tainted, so its marks are worked out again as soon as the timers start.
				}
				Equal(t, "the mark", m.Degraded[0].Code, fleet.ReasonCPUConflict)
				Equal(t, "the other side", m.Degraded[0].Other, Key("lab/other"))
			}
		})
	}
}

// The version in the file's header is what makes an earlier release refuse it.
func TestAMigratedFileHasTheNewVersion(t *testing.T) {
	dir := thaw(t, 1)
	version := func() (version uint64) {
		db := Must(bbolt.Open(filepath.Join(dir, bolt.FileName), 0, &bbolt.Options{ReadOnly: true}))
		defer db.Close()
		Must(0, db.View(func(tx *bbolt.Tx) error {
			version = binary.BigEndian.Uint64(tx.Bucket([]byte("_header")).Get([]byte("format")))
			return nil
		}))
		return version
	}
	Equal(t, "the version before", version(), 1)
	NewIn(t, dir, timeless()).Stop()
	Equal(t, "the version after", version(), store.FormatVersion)
}
