package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/topoplace/topoplace/store"
)

// etcd bounds a page by its keys alone, so their number follows the size of the last page.
const (
	firstPageKeys = 128
	maxPageKeys   = 16384
	pageBytes     = 4 << 20
)

// View is the store at one moment, which any replica may read. It implements
// store.Store, refuses to write, and lasts until etcd's history is compacted past it.
type View struct {
	cluster *Cluster
	// at is etcd's revision.
	at   int64
	head head
	// staged has the writes of a batch that is published but not yet copied, in order.
	staged []stagedWrite
}

type stagedWrite struct {
	key string
	store.Record
}

// View returns the store as it stands.
func (c *Cluster) View(ctx context.Context) (*View, error) {
	found, err := c.get(ctx, c.keys.head())
	if err != nil {
		return nil, err
	}
	v := &View{cluster: c, at: found.Header.Revision}
	if v.head, err = decodeHead(found.Kvs); err != nil || !v.head.Staged {
		return v, err
	}
	name := c.keys.staged(v.head.Write)
	var sealed []byte
	if err := v.walk(ctx, under(name), func(chunk *mvccpb.KeyValue) error {
		sealed = append(sealed, chunk.Value...)
		return nil
	}); err != nil {
		return nil, err
	}
	writes, err := unpack(name, sealed)
	for _, r := range writes {
		v.staged = append(v.staged, stagedWrite{c.keys.record(r.Table, r.Key), r})
	}
	slices.SortFunc(v.staged, func(a, b stagedWrite) int { return strings.Compare(a.key, b.key) })
	return v, err
}

// walk visits etcd's own keys.
func (v *View) walk(ctx context.Context, keys span, visit func(*mvccpb.KeyValue) error) error {
	for limit := firstPageKeys; keys.from < keys.to; {
		page, err := v.cluster.get(ctx, keys.from, clientv3.WithRange(keys.to), clientv3.WithRev(v.at), clientv3.WithLimit(int64(limit)))
		if err != nil {
			return err
		}
		bytes := 0
		for _, kv := range page.Kvs {
			if err := visit(kv); err != nil {
				return err
			}
			bytes += len(kv.Key) + len(kv.Value)
		}
		if !page.More {
			break
		}
		keys.from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
		limit = max(1, min(maxPageKeys, 8*limit, int(int64(limit)*pageBytes/int64(bytes))))
	}
	return nil
}

// merger joins the pieces of records, and lays a staged batch over them.
type merger struct {
	keys   layout
	visit  store.Visitor
	staged []stagedWrite
	// key and sealed are the record that is being put together.
	key    string
	sealed []byte
}

func (m *merger) add(kv *mvccpb.KeyValue) error {
	key := string(kv.Key)
	if owner, _, isPiece := strings.Cut(key[len(m.keys):], "."); isPiece {
		if string(m.keys)+owner == m.key && !whole(m.sealed) {
			m.sealed = append(m.sealed, kv.Value...)
		}
		return nil
	}
	err := m.emitBefore(key)
	m.key, m.sealed = key, kv.Value
	return err
}

// emitBefore visits the record in hand, and the staged ones before the next.
func (m *merger) emitBefore(next string) error {
	// A record that the batch replaces may be half copied, so it is not even checked.
	if replaced := len(m.staged) > 0 && m.staged[0].key == m.key; m.key != "" && !replaced {
		r, err := m.keys.parse(m.key)
		if err != nil {
			return err
		}
		if r.Value, err = unseal(m.key, m.sealed); err != nil {
			return err
		}
		if err := m.visit(r); err != nil {
			return err
		}
	}
	for ; len(m.staged) > 0 && m.staged[0].key < next; m.staged = m.staged[1:] {
		if len(m.staged[0].Value) == 0 {
			continue
		}
		if err := m.visit(m.staged[0].Record); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) read(ctx context.Context, keys span, visit store.Visitor) error {
	m := &merger{keys: v.cluster.keys, visit: visit}
	for _, w := range v.staged {
		if keys.has(w.key) {
			m.staged = append(m.staged, w)
		}
	}
	err := v.walk(ctx, keys, m.add)
	if err == nil {
		err = m.emitBefore(keys.to)
	}
	if errors.Is(err, store.ErrStop) {
		return nil
	}
	return err
}

// Revision implements store.Store.
func (v *View) Revision(context.Context) (int64, error) { return v.head.Revision, nil }

// Load implements store.Store.
func (v *View) Load(ctx context.Context, visit store.Visitor) (int64, error) {
	return v.head.Revision, v.read(ctx, under(v.cluster.keys.records()), visit)
}

// Scan implements store.Store.
func (v *View) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	return v.read(ctx, v.cluster.keys.span(keys), visit)
}

// Append implements store.Store, and always fails.
func (*View) Append(context.Context, store.Batch) error { return ErrNotLeader }

// Compact implements store.Store, and always fails.
func (*View) Compact(context.Context, store.Range) error { return ErrNotLeader }

// Close implements store.Store. A view holds nothing.
func (*View) Close() error { return nil }
