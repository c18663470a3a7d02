// Package replica makes a server one of several that keep their store in etcd.
//
// The replicas elect a leader, which alone opens the store and answers calls.
// Each of the others admits calls, forwards them to the leader, and keeps the
// leader's state in memory so that it can take over quickly.
package replica

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
)

const (
	// standbyPeriod is how often a follower reads the leader's changes.
	standbyPeriod = 500 * time.Millisecond
	// standbyTimeout bounds one such read. The first is of the whole state.
	standbyTimeout = time.Minute
	// electionPause follows a failure, so that another replica gets its turn.
	electionPause = 500 * time.Millisecond
)

// Contact says how to reach a replica. The leader's is kept in etcd, where clients cannot read it.
type Contact struct {
	GRPC   string             `json:"grpc"`
	HTTP   string             `json:"http"`
	Secret *access.PeerSecret `json:"pass"`
}

// Config describes a replica. Open and CatchUp are never called at the same time.
type Config struct {
	Cluster *etcd.Cluster
	// Lease is the cluster's: how long a silent leader keeps its place.
	Lease time.Duration
	Self  Contact
	// Open starts the leader's services on the store. It wraps an error in Fatal if no later election would mend it.
	Open func(store.Store) (*Services, error)
	// CatchUp brings a follower's copy of the state up to date, and returns the copy's revision.
	CatchUp func(context.Context, *etcd.View) (revision int64, err error)
	// Stopping ends when the server is told to stop. A leader then hands over, and no replica stands for election.
	Stopping context.Context
	// OnChange is called when Unready or Leads may have a new answer.
	OnChange func()
	Logger   *slog.Logger
}

// Services are what a leader runs for one term.
type Services struct {
	API pb.PlacementServiceServer
	// Pages serves the dashboard and the extensions, each behind its own rule.
	Pages http.Handler
	// Unready names the first part that cannot serve, or returns "".
	Unready func() string
	Close   func() error
}

// Fatal is an error that stops the replica.
type Fatal struct{ Err error }

func (f Fatal) Error() string { return f.Err.Error() }

// Replica is a server's part in the election. Only Run changes its role.
type Replica struct {
	config          Config
	role            atomic.Pointer[role]
	standbyRevision atomic.Int64
	electionsWon    atomic.Int64
}

// New returns a replica that has no leader until it is Run.
func New(config Config) *Replica {
	r := &Replica{config: config}
	r.role.Store(&role{ended: make(chan struct{})})
	return r
}

// Run leads or follows until ctx ends. That should be after the server has
// drained, so that calls in progress can still reach the next leader.
func (r *Replica) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		err := r.serveOneTerm(ctx)
		if fatal, ok := errors.AsType[Fatal](err); ok {
			return fatal.Err
		}
		if err != nil && ctx.Err() == nil {
			if r.config.Stopping.Err() == nil {
				r.config.Logger.Warn("no leader", "error", err)
			}
			r.become(&role{refusal: errNoEtcd})
			sleep(ctx, electionPause)
		}
	}
	return nil
}

func (r *Replica) serveOneTerm(ctx context.Context) error {
	leader, err := r.config.Cluster.Leader(ctx)
	switch {
	case err != nil:
		return err
	case leader != nil:
		return r.follow(ctx, leader)
	case r.config.Stopping.Err() == nil:
		return r.campaign()
	}
	// A replica that is stopping does not stand. It looks again soon, for the one that takes over.
	sleep(ctx, electionPause/10)
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// campaign returns when another replica has won, or when this one's term is over.
func (r *Replica) campaign() error {
	contact, err := json.Marshal(r.config.Self)
	if err != nil {
		return Fatal{err}
	}
	ctx, cancel := context.WithTimeout(r.config.Stopping, r.leaderWait())
	defer cancel()
	term, err := r.config.Cluster.Lead(ctx, etcd.Announcement{Name: r.config.Self.GRPC, Contact: contact})
	if errors.Is(err, store.ErrLocked) {
		return nil
	}
	if err != nil {
		return err
	}
	r.become(&role{})
	return errors.Join(r.lead(term), term.Close())
}

func (r *Replica) lead(term *etcd.Store) error {
	log, began := r.config.Logger, time.Now()
	services, err := r.config.Open(term)
	r.standbyRevision.Store(0)
	if errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewerFormat) {
		return Fatal{err}
	}
	if err != nil {
		return err
	}
	r.electionsWon.Add(1)
	r.become(&role{leaderName: r.config.Self.GRPC, services: services, term: term})
	log.Info("leading", "as", r.config.Self.GRPC, "loadedIn", time.Since(began).Round(time.Millisecond))
	select {
	case <-term.Done():
		log.Warn("lost the leadership", "cause", term.Err())
	case <-r.config.Stopping.Done():
		log.Info("handing over")
	}
	r.become(&role{})
	return services.Close()
}

// follow forwards calls to a leader, and keeps up with its changes, until its term is over.
func (r *Replica) follow(ctx context.Context, leader *etcd.Leader) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var contact Contact
	if json.Unmarshal(leader.Contact, &contact) != nil || contact.Secret == nil {
		r.config.Logger.Warn("the store is held by a process that takes no calls", "holder", leader.Name)
		r.become(&role{refusal: errHeld})
	} else {
		conn, err := dialLeader(contact, r.config.Logger)
		if err != nil {
			return err
		}
		defer conn.closeSoon()
		background.Go(func() { conn.checkHealth(ctx, r.config.OnChange) })
		background.Go(func() { r.standBy(ctx) })
		r.become(&role{leaderName: leader.Name, conn: conn})
		r.config.Logger.Info("following", "leader", leader.Name)
	}
	defer r.become(&role{})
	for {
		r.config.Cluster.AwaitChange(ctx, leader)
		now, err := r.config.Cluster.Leader(ctx)
		if err != nil || now == nil || now.Term != leader.Term {
			return err
		}
	}
}

// standBy keeps this replica's copy of the state current until ctx ends.
func (r *Replica) standBy(ctx context.Context) {
	failing := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := r.catchUp(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.config.Logger.Warn("cannot keep up with the leader's changes; taking over would be slower", "error", err)
		}
		failing = err != nil
	}, standbyPeriod)
}

func (r *Replica) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	view, err := r.config.Cluster.View(ctx)
	if err != nil {
		return err
	}
	revision, err := r.config.CatchUp(ctx, view)
	r.standbyRevision.Store(revision)
	return err
}
