package replica

import (
	"context"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/store/etcd"
)

// Callers get only these summaries. The causes name files and hosts, so they go to the log.
var (
	errNoEtcd    = api.Errorf(pb.ErrorReason_NOT_READY, "this replica has no leader, because it cannot use etcd")
	errHeld      = api.Errorf(pb.ErrorReason_NOT_READY, "the store is held by a command such as restore")
	errElecting  = api.Errorf(pb.ErrorReason_NOT_READY, "the replicas are choosing a leader")
	errNotLeader = api.Errorf(pb.ErrorReason_NOT_READY, "the call was passed to a replica that does not lead")
)

// role is what a replica is for the present: leader, follower, or neither. It is immutable.
type role struct {
	leaderName string
	// A leader has services and a term.
	services *Services
	term     *etcd.Store
	// A follower has a connection to the leader.
	conn *leaderConn
	// refusal is set when no leader is to be expected soon, so that calls do not wait for one.
	refusal error
	// ended is closed when the replica takes another role.
	ended chan struct{}
}

// leads is true only at a moment when no other replica can lead, so whatever is read afterwards is not stale.
func (p *role) leads() bool { return p.services != nil && p.term.Err() == nil }

func (r *Replica) become(next *role) {
	next.ended = make(chan struct{})
	close(r.role.Swap(next).ended)
	r.config.OnChange()
}

// leaderWait is how long a call waits for a leader: long enough for a dead one's lease to run out and another to take over.
func (r *Replica) leaderWait() time.Duration { return r.config.Lease + 2*time.Second }

// awaitLeader returns a role that leads or follows. A call that has been forwarded once is never forwarded again.
func (r *Replica) awaitLeader(ctx context.Context, forwarded bool, deadline time.Time) (*role, error) {
	for {
		current := r.role.Load()
		switch {
		case current.leads(), current.conn != nil && !forwarded:
			return current, nil
		case current.conn != nil:
			return nil, errNotLeader
		case current.refusal != nil:
			return nil, current.refusal
		}
		select {
		case <-current.ended:
		case <-time.After(time.Until(deadline)):
			return nil, errElecting
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Leads reports whether this replica is the leader.
func (r *Replica) Leads() bool { return r.role.Load().leads() }

// Unready names what would keep a call from being answered at once, or returns "".
func (r *Replica) Unready() string {
	switch current := r.role.Load(); {
	case current.leads():
		return current.services.Unready()
	case current.conn == nil:
		return "no leader"
	case !current.conn.healthy.Load():
		return "leader"
	}
	return ""
}
