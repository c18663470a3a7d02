package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/topoplace/topoplace/store"
)

// ErrNotLeader means that this process does not lead, or no longer does.
var ErrNotLeader = errors.New("this process does not lead")

var (
	errLapsed   = fmt.Errorf("%w: its lease was not renewed in time", ErrNotLeader)
	errDeposed  = fmt.Errorf("%w: its lease has ended", ErrNotLeader)
	errResigned = fmt.Errorf("%w: it has resigned", ErrNotLeader)
)

const (
	// A lease is renewed every tenth of its length, and trusted for nine tenths.
	leaseParts    = 10
	resignTimeout = 2 * time.Second
)

// Announcement is what a leader tells the other processes.
type Announcement struct {
	// Name stands for the leader in messages.
	Name string `json:"name"`
	// Contact is JSON that says how to reach it. It is empty where it takes no calls.
	Contact json.RawMessage `json:"contact,omitempty"`
}

// Leader is the process that leads.
type Leader struct {
	Announcement
	// Term is greater for each later leadership.
	Term int64
}

func decodeLeader(kv *mvccpb.KeyValue) *Leader {
	leader := &Leader{Term: kv.CreateRevision}
	if json.Unmarshal(kv.Value, &leader.Announcement) != nil {
		leader.Announcement = Announcement{Name: "an unknown process"}
	}
	return leader
}

// Leader returns the process that leads, or nil. It fails where etcd gives no answer within a lease.
func (c *Cluster) Leader(ctx context.Context) (*Leader, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Lease)
	defer cancel()
	reply, err := c.get(ctx, c.keys.leader())
	if err != nil || len(reply.Kvs) == 0 {
		return nil, err
	}
	// etcd gives every lease its full length again when it regains its quorum, even one that nobody renews.
	if lease := reply.Kvs[0].Lease; lease != 0 && lease == c.abandoned.Load() {
		return nil, c.revoke(ctx, clientv3.LeaseID(lease))
	}
	return decodeLeader(reply.Kvs[0]), nil
}

func (c *Cluster) revoke(ctx context.Context, lease clientv3.LeaseID) error {
	_, err := retry(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) { return c.client.Revoke(ctx, lease) })
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return nil
	}
	return err
}

// AwaitChange returns once a leader's term has ended, or else after a short
// while, since the member that was asked may be frozen or cut off.
func (c *Cluster) AwaitChange(ctx context.Context, leader *Leader) { c.awaitEnd(ctx, leader.Term) }

func (c *Cluster) awaitEnd(ctx context.Context, since int64) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Lease/leaseParts)
	defer cancel()
	// The watch starts from the present, so the key is read once it is in place.
	events := c.client.Watch(ctx, c.keys.leader(), clientv3.WithFilterPut())
	if reply, err := c.client.Get(ctx, c.keys.leader()); err == nil && !heldSince(reply.Kvs, since) {
		return
	}
	if change := <-events; len(change.Events) == 0 {
		<-ctx.Done()
	}
}

func heldSince(leader []*mvccpb.KeyValue, since int64) bool {
	return len(leader) > 0 && leader[0].CreateRevision == since
}

// Lead makes this process the leader, until the store is closed or the lease is
// lost. It fails with store.ErrLocked if another leads.
func (c *Cluster) Lead(ctx context.Context, announcement Announcement) (*Store, error) {
	value, err := json.Marshal(announcement)
	if err != nil {
		return nil, err
	}
	t := &term{cluster: c}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	if err := t.claim(ctx, string(value)); err != nil {
		t.resign()
		return nil, err
	}
	t.workers.Go(t.keepLease)
	if c.config.CompactInterval > 0 {
		t.workers.Go(t.compactHistory)
	}
	return &Store{term: t, writer: make(chan struct{}, 1)}, nil
}

// term is one leadership.
type term struct {
	cluster *Cluster
	lease   clientv3.LeaseID
	// since is etcd's revision that created the leader's key.
	since int64
	// until is a moment before which etcd cannot have let the lease expire.
	until atomic.Pointer[time.Time]

	// ctx ends with the term.
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

func (t *term) claim(ctx context.Context, announcement string) error {
	c, key := t.cluster, t.cluster.keys.leader()
	granted, err := retry(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		t.trustFrom(time.Now())
		return c.client.Grant(ctx, int64(c.config.Lease/time.Second))
	})
	if err != nil {
		return err
	}
	t.lease = granted.ID
	reply, err := c.txn(ctx, []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", 0)},
		[]clientv3.Op{clientv3.OpPut(key, announcement, clientv3.WithLease(t.lease))}, clientv3.OpGet(key))
	if err != nil {
		return err
	}
	t.since = reply.Header.Revision
	if !reply.Succeeded {
		holder := found(reply, 0)[0]
		if clientv3.LeaseID(holder.Lease) != t.lease {
			return fmt.Errorf("%w: %s leads", store.ErrLocked, decodeLeader(holder).Name)
		}
		t.since = holder.CreateRevision
	}
	return nil
}

// trustFrom counts the lease from when its renewal was sent. That is safe, because etcd counts from when it arrived.
func (t *term) trustFrom(sent time.Time) {
	lease := t.cluster.config.Lease
	t.until.Store(new(sent.Add(lease - lease/leaseParts)))
}

// Err returns nil only while no other process can have become the leader. It
// asks the clock, so it is right even in a process that has just been woken.
func (t *term) Err() error {
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	if now, until := time.Now(), *t.until.Load(); now.After(until) || now.Round(0).After(until.Round(0)) {
		t.end(errLapsed)
	}
	return context.Cause(t.ctx)
}

// Done is closed when the term ends.
func (t *term) Done() <-chan struct{} { return t.ctx.Done() }

// confirm ends the term unless etcd's leader key is still its own.
func (t *term) confirm(leader []*mvccpb.KeyValue) error {
	if heldSince(leader, t.since) {
		return nil
	}
	t.end(errDeposed)
	return errDeposed
}

func (t *term) keepLease() {
	for t.Err() == nil {
		if err := t.renew(); errors.Is(err, rpctypes.ErrLeaseNotFound) {
			t.end(errDeposed)
		} else if err != nil {
			sleep(t.ctx, retryPause)
		} else {
			t.cluster.awaitEnd(t.ctx, t.since)
		}
	}
}

func (t *term) renew() error {
	c := t.cluster
	sent := time.Now()
	// A member that hangs must leave time to ask the others.
	ctx, cancel := context.WithTimeout(t.ctx, min(time.Until(*t.until.Load()), 2*c.config.Lease/leaseParts))
	defer cancel()
	if _, err := c.client.KeepAliveOnce(ctx, t.lease); err != nil {
		return err
	}
	// etcd's own leader renews a lease without asking its peers. A read shows that it still has them.
	confirming, cancel := context.WithDeadline(t.ctx, *t.until.Load())
	defer cancel()
	reply, err := c.get(confirming, c.keys.leader())
	if err == nil {
		err = errors.Join(t.confirm(reply.Kvs), t.Err())
	}
	if err == nil {
		t.trustFrom(sent)
	}
	return err
}

func (t *term) resign() {
	t.end(errResigned)
	t.workers.Wait()
	if t.lease == clientv3.NoLease {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), resignTimeout)
	defer cancel()
	t.cluster.abandoned.Store(int64(t.lease))
	_ = t.cluster.revoke(ctx, t.lease) // A lease that cannot be revoked expires by itself.
}
