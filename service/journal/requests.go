package journal

import (
	"context"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// Request is a call that carried a request id.
type Request struct {
	// ID digests the id with its namespace.
	ID fleet.Digest
	// Content digests the reservation's name with its workload or resize, and Options all else that was asked.
	// Options is zero in a request that was migrated from format 1, which did not record them.
	Content, Options fleet.Digest
	// UID is that of the reservation with which it was answered.
	UID string
}

// Repeats reports whether r asks what an earlier request with its id did.
func (r *Request) Repeats(first *Request) bool {
	return r.Content == first.Content && (r.Options == first.Options || first.Options == fleet.Digest{})
}

func (r *Request) record(c *Change, m *marshaller) store.Record {
	value := m.bytes(&stored.Request{Id: r.ID[:], Content: r.Content[:], Options: digestBytes(r.Options), Time: nanos(c.Time), Uid: r.UID})
	return store.Record{Table: tableRequests, Key: revisionKey(c.Revision), Value: value}
}

// Request returns the request that made a revision, or nil if it is not remembered.
func (j *Journal) Request(ctx context.Context, revision int64) (*Request, error) {
	var in stored.Request
	if found, err := readRecord(ctx, j.store, tableRequests, revisionKey(revision), &in); !found || err != nil {
		return nil, err
	}
	return &Request{digestFrom(in.GetId()), digestFrom(in.GetContent()), digestFrom(in.GetOptions()), in.GetUid()}, nil
}

// RequestIDs returns at most limit of the oldest remembered ids up to a revision, each with the revision that it made.
func (j *Journal) RequestIDs(ctx context.Context, upTo int64, limit int) (map[fleet.Digest]int64, error) {
	ids := map[fleet.Digest]int64{}
	if upTo == 0 {
		return ids, nil
	}
	return ids, j.store.Scan(ctx, revisions(tableRequests, 0, upTo), func(r store.Record) error {
		var in stored.Request
		if err := unmarshal(r.Value, &in); err != nil {
			return err
		}
		if len(ids) == limit {
			return store.ErrStop
		}
		ids[digestFrom(in.GetId())] = keyRevision(r.Key)
		return nil
	})
}

// ForgetRequests deletes the requests up to a revision. It is for the writer alone.
func (j *Journal) ForgetRequests(ctx context.Context, upTo int64) error {
	return j.store.Compact(ctx, revisions(tableRequests, 0, upTo))
}
