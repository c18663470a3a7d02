package journal

import (
	"context"
	"crypto/rand"
	"encoding/hex"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// Record is a value that has a place in the table of current records. Records are immutable.
//
// To add a kind, give it a message and a Kind in the stored protos, a type with
// these methods, and a row in decoders. Logging, checkpoints, loading, standby
// replicas, backups and Verify then cover it.
type Record interface {
	// key is the record's Kind, as one byte, and then its id.
	key() string
	encode() proto.Message
}

// decoders has a row for each kind of Record.
var decoders = map[stored.Kind]func(context.Context, *decoder, []byte) (Record, error){
	stored.Kind_KIND_IDENTITY:        plain(decodeEpoch),
	stored.Kind_KIND_NAMESPACE:       plain(decodeNamespace),
	stored.Kind_KIND_QUOTA:           plain(decodeQuota),
	stored.Kind_KIND_MEMORY_GROUPS:   plain(decodeMemoryGroups),
	stored.Kind_KIND_DEPARTED_NODE:   plain(decodeDepartedNode),
	stored.Kind_KIND_USAGE:           plain(decodeUsage),
	stored.Kind_KIND_REPACK_PLAN:     decodeRepackPlan,
	stored.Kind_KIND_REPACK_PROGRESS: plain(decodeRepackProgress),
	stored.Kind_KIND_NODE:            decodeNode,
	stored.Kind_KIND_RESERVATION:     decodeReservationRecord,
}

// plain makes a row of decoders for a kind that is decoded from its message alone.
func plain[M any, P interface {
	*M
	proto.Message
}](decode func(P) Record) func(context.Context, *decoder, []byte) (Record, error) {
	return func(_ context.Context, _ *decoder, value []byte) (Record, error) {
		message := P(new(M))
		err := unmarshal(value, message)
		return decode(message), err
	}
}

func recordKey(kind stored.Kind, id string) string { return string([]byte{byte(kind)}) + id }

func kindOf(key []byte) stored.Kind {
	if len(key) == 0 {
		return stored.Kind_KIND_UNSPECIFIED
	}
	return stored.Kind(key[0])
}

// decoder reads stored records. The nodes that it returns share equal machines.
type decoder struct {
	store    store.Store
	machines *simplelru.LRU[fleet.Digest, *fleet.Machine]
}

func newDecoder(s store.Store) *decoder {
	const sharedMachines = 1024
	machines, _ := simplelru.NewLRU[fleet.Digest, *fleet.Machine](sharedMachines, nil) // The size is positive.
	return &decoder{store: s, machines: machines}
}

func (d *decoder) record(ctx context.Context, key, value []byte) (Record, error) {
	decode := decoders[kindOf(key)]
	if decode == nil {
		return nil, damaged("a record is of the unknown kind %d", kindOf(key))
	}
	return decode(ctx, d, value)
}

// Epoch identifies one history of revisions. A restore starts a new epoch,
// in which revisions that clients have already seen are used again.
type Epoch struct {
	ID string
	// Paused is set from a restore until an operator resumes.
	Paused bool
}

func newEpochID() string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}

func (Epoch) key() string                    { return recordKey(stored.Kind_KIND_IDENTITY, "") }
func (e Epoch) encode() proto.Message        { return &stored.Identity{Epoch: e.ID, Paused: e.Paused} }
func decodeEpoch(in *stored.Identity) Record { return Epoch{in.GetEpoch(), in.GetPaused()} }

// Namespace is a cluster's namespace, whose labels affinity terms select on.
type Namespace struct {
	Name, Manager string
	Labels        map[string]string
}

func (n *Namespace) key() string { return recordKey(stored.Kind_KIND_NAMESPACE, n.Name) }

func (n *Namespace) encode() proto.Message {
	return &stored.Namespace{Name: n.Name, Source: n.Manager, Labels: n.Labels}
}

func decodeNamespace(in *stored.Namespace) Record {
	return &Namespace{in.GetName(), in.GetSource(), in.GetLabels()}
}

// Quota is a quota as a Record.
type Quota struct{ *fleet.Quota }

func (q Quota) key() string { return recordKey(stored.Kind_KIND_QUOTA, q.Namespace) }
func (q Quota) encode() proto.Message {
	return &stored.Quota{Namespace: q.Namespace, Hard: q.Hard, Guaranteed: q.Guaranteed, Weight: q.Weight, MaxPriority: q.MaxPriority}
}

func decodeQuota(in *stored.Quota) Record {
	return Quota{&fleet.Quota{
		Namespace: in.GetNamespace(), Hard: in.GetHard(), Guaranteed: in.GetGuaranteed(), Weight: in.GetWeight(), MaxPriority: in.GetMaxPriority(),
	}}
}

// Equal reports whether two records would be stored alike.
func Equal(a, b Record) bool { return proto.Equal(a.encode(), b.encode()) }
