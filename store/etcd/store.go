package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/topoplace/topoplace/store"
)

// parallelWrites lets the transactions of one batch share etcd's syncs.
const parallelWrites = 8

// errHeadMoved means that a write which had been given up for lost has happened after all.
var errHeadMoved = fmt.Errorf("%w: an earlier write arrived late", store.ErrConflict)

// Store is the store during one term of leadership. It implements store.Store,
// and every call fails with ErrNotLeader once the term has ended.
type Store struct {
	*term
	// writer is a lock that a context can give up on. Its holder owns head.
	writer chan struct{}
	// head is nil where it must be read again.
	head *head
	// release closes a connection that the store made for itself.
	release func() error
}

// Open is for work while no server runs, such as a restore. It leads until
// Close, so that none can start meanwhile, and fails with store.ErrLocked if one leads.
func Open(ctx context.Context, config Config) (*Store, error) {
	c, err := Connect(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	host, _ := os.Hostname() // It only helps to find the process.
	s, err := c.Lead(ctx, Announcement{Name: fmt.Sprintf("process %d on %s", os.Getpid(), host)})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	s.release = c.Close
	if _, err := s.Revision(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close gives up the leadership, so that another process can take it at once.
func (s *Store) Close() error {
	s.resign()
	if s.release != nil {
		return s.release()
	}
	return nil
}

// during runs work with a context that also ends with the term.
func (s *Store) duringTerm(ctx context.Context, work func(context.Context) error) error {
	if err := errors.Join(ctx.Err(), s.Err()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })()
	return work(ctx)
}

func (s *Store) reading(ctx context.Context, read func(context.Context, *View) error) error {
	return s.duringTerm(ctx, func(ctx context.Context) error {
		v, err := s.cluster.View(ctx)
		if err != nil {
			return err
		}
		return read(ctx, v)
	})
}

// Revision implements store.Store.
func (s *Store) Revision(ctx context.Context) (revision int64, err error) {
	err = s.reading(ctx, func(_ context.Context, v *View) error {
		revision = v.head.Revision
		return nil
	})
	return revision, err
}

// Load implements store.Store.
func (s *Store) Load(ctx context.Context, visit store.Visitor) (revision int64, err error) {
	err = s.reading(ctx, func(ctx context.Context, v *View) (err error) {
		revision, err = v.Load(ctx, visit)
		return err
	})
	return revision, err
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	return s.reading(ctx, func(ctx context.Context, v *View) error { return v.Scan(ctx, keys, visit) })
}

// writing runs write as the only writer, with the head known and nothing staged.
func (s *Store) writing(ctx context.Context, write func(context.Context) error) error {
	return s.duringTerm(ctx, func(ctx context.Context) (err error) {
		select {
		case s.writer <- struct{}{}:
			defer func() { <-s.writer }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if s.head == nil {
			err = s.recoverHead(ctx)
		}
		if err == nil {
			err = write(ctx)
		}
		if err != nil {
			s.head = nil
		}
		return err
	})
}

// recoverHead reads the head, and finishes whatever batch a writer left behind.
func (s *Store) recoverHead(ctx context.Context) error {
	v, err := s.cluster.View(ctx)
	if err != nil {
		return err
	}
	s.head = &v.head
	if !v.head.Staged {
		return s.fenced(ctx, nil, under(s.cluster.keys.stage()).delete())
	}
	writes := make([]store.Record, len(v.staged))
	for i, w := range v.staged {
		writes[i] = w.Record
	}
	return s.copyStaged(ctx, transactions(s.cluster.keys.operations(writes)))
}

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, batch store.Batch) error {
	keys := s.cluster.keys
	runs := transactions(keys.operations(batch.Writes))
	next := head{Format: store.FormatVersion, Revision: batch.Revision, Write: rand.Text(), Staged: len(runs) > 1}
	return s.writing(ctx, func(ctx context.Context) error {
		if s.head.Revision != batch.Expect {
			return fmt.Errorf("%w: %d, not %d", store.ErrConflict, s.head.Revision, batch.Expect)
		}
		if !next.Staged {
			return s.fenced(ctx, &next, slices.Concat(runs...)...)
		}
		if err := s.commitRuns(ctx, transactions(keys.staging(next.Write, batch.Writes)), next); err != nil {
			return err
		}
		return s.copyStaged(ctx, runs)
	})
}

// copyStaged moves the published batch into the records.
func (s *Store) copyStaged(ctx context.Context, runs [][]clientv3.Op) error {
	next := *s.head
	next.Staged = false
	return s.commitRuns(ctx, runs, next, under(s.cluster.keys.stage()).delete())
}

// commitRuns writes all runs but the last in any order, and then the last together with a new head.
func (s *Store) commitRuns(ctx context.Context, runs [][]clientv3.Op, next head, finally ...clientv3.Op) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWrites)
	last := len(runs) - 1
	for _, run := range runs[:last] {
		group.Go(func() error { return s.fenced(groupCtx, nil, run...) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.fenced(ctx, &next, slices.Concat(runs[last], finally)...)
}

// fenced is the only way that records are written. Its transaction takes effect
// only while this term lasts and the head is the known one, so a copy of it that
// is delayed or repeated does no harm. next, if any, replaces the head.
func (s *Store) fenced(ctx context.Context, next *head, ops ...clientv3.Op) error {
	keys := s.cluster.keys
	if next != nil {
		ops = append(slices.Clip(ops), clientv3.OpPut(keys.head(), next.encode()))
	}
	reply, err := s.cluster.txn(ctx, []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(keys.leader()), "=", s.since),
		clientv3.Compare(clientv3.ModRevision(keys.head()), "=", s.head.version),
	}, ops, clientv3.OpGet(keys.leader()), clientv3.OpGet(keys.head()))
	if err != nil {
		return err
	}
	version := reply.Header.Revision
	if !reply.Succeeded {
		if err := s.confirm(found(reply, 0)); err != nil {
			return err
		}
		current := found(reply, 1)
		if next == nil || len(current) == 0 || string(current[0].Value) != next.encode() {
			return errHeadMoved
		}
		version = current[0].ModRevision
	}
	if next != nil {
		s.head = new(*next)
		s.head.version = version
	}
	return nil
}

func found(reply *clientv3.TxnResponse, op int) []*mvccpb.KeyValue {
	return reply.Responses[op].GetResponseRange().GetKvs()
}

// Compact implements store.Store.
func (s *Store) Compact(ctx context.Context, keys store.Range) error {
	deleted := s.cluster.keys.span(keys)
	if deleted.from == deleted.to {
		return nil
	}
	return s.writing(ctx, func(ctx context.Context) error {
		// A new head keeps a delayed copy of the deletion from taking later records.
		next := head{Format: store.FormatVersion, Revision: s.head.Revision, Write: rand.Text()}
		return s.fenced(ctx, &next, deleted.delete())
	})
}
