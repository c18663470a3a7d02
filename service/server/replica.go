package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
)

const (
	// standbyPeriod is how often a follower reads the leader's changes.
	standbyPeriod = 500 * time.Millisecond
	// standbyTimeout bounds one such read, the first of which is of the whole state.
	standbyTimeout = time.Minute
	// electionPause follows a failure, so that another replica gets its turn.
	electionPause = 500 * time.Millisecond
)

// contact is how a leader is reached. It is kept in etcd, where clients cannot read it.
type contact struct {
	GRPC string       `json:"grpc"`
	HTTP string       `json:"http"`
	Pass *access.Pass `json:"pass"`
}

// replica is a server's part in an election. One goroutine, run, changes its post.
type replica struct {
	server  *Server
	cluster *etcd.Cluster
	self    contact
	post    atomic.Pointer[post]
	// standby is lent out through its channel, to the follower's reads and then to the new leader.
	standby chan *ledger.Standby
	// followed is the standby's revision, and elected counts the terms that this process has led.
	followed, elected atomic.Int64
}

// joinEtcd takes the place of openStore.
func (s *Server) joinEtcd() (err error) {
	config := *s.config.Etcd
	config.Logger = cmp.Or(config.Logger, s.config.Logger)
	if config.Exposed() && !s.config.Insecure {
		return ErrEtcdExposed
	}
	r := &replica{server: s, standby: make(chan *ledger.Standby, 1)}
	r.standby <- &ledger.Standby{}
	r.post.Store(&post{ended: make(chan struct{})})
	if r.self.Pass, err = s.guard.IssuePass(); err != nil {
		return err
	}
	if r.cluster, err = etcd.Connect(config); err != nil {
		return err
	}
	s.replica = r
	s.onStop(r.cluster.Close)
	return nil
}

// advertised returns the address by which other replicas reach a listener.
func (s *Server) advertised(listener net.Listener) (_ string, err error) {
	address := listener.Addr().(*net.TCPAddr)
	host := s.config.AdvertiseHost
	if host == "" && address.IP.IsUnspecified() {
		host, err = os.Hostname()
	}
	return net.JoinHostPort(cmp.Or(host, address.IP.String()), fmt.Sprint(address.Port)), err
}

func (r *replica) start() error {
	s := r.server
	var errGRPC, errHTTP error
	r.self.GRPC, errGRPC = s.advertised(s.grpcListener)
	r.self.HTTP, errHTTP = s.advertised(s.httpListener)
	if err := cmp.Or(errGRPC, errHTTP); err != nil {
		return fmt.Errorf("finding the name to advertise: %w", err)
	}
	s.spawn("replica", r.run)
	return nil
}

// run outlasts the drain, so that calls in progress can still reach the next leader.
func (r *replica) run(ctx context.Context) error {
	s := r.server
	for ctx.Err() == nil {
		leader, err := r.cluster.Leader(ctx)
		switch {
		case err != nil:
		case leader != nil:
			err = r.follow(ctx, leader)
		case s.stopping.Err() != nil:
			sleep(ctx, electionPause/10)
		default:
			err = r.campaign()
		}
		if fatal, ok := errors.AsType[fatalError](err); ok {
			return fatal.error
		}
		if err != nil && ctx.Err() == nil {
			if s.stopping.Err() == nil {
				s.config.Logger.Warn("no leader", "error", err)
			}
			r.take(&post{refusal: errNoEtcd})
			sleep(ctx, electionPause)
		}
	}
	return nil
}

// fatalError is one that no later election would mend.
type fatalError struct{ error }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// campaign returns when another replica has won, or when this one's term is over.
func (r *replica) campaign() error {
	s := r.server
	self, err := json.Marshal(r.self)
	if err != nil {
		return fatalError{err}
	}
	ctx, cancel := context.WithTimeout(s.stopping, r.Patience())
	defer cancel()
	term, err := r.cluster.Lead(ctx, etcd.Announcement{Name: r.self.GRPC, Contact: self})
	if errors.Is(err, store.ErrLocked) {
		return nil
	}
	if err != nil {
		return err
	}
	r.take(&post{})
	return errors.Join(r.lead(term), term.Close())
}

func (r *replica) lead(term *etcd.Store) error {
	s, began := r.server, time.Now()
	standby := <-r.standby
	l, err := s.openLedger(term, standby)
	r.followed.Store(standby.Revision())
	r.standby <- standby
	if errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewerFormat) {
		return fatalError{err}
	}
	if err != nil {
		return err
	}
	o, err := s.openOffice(l)
	if err != nil {
		return fatalError{err}
	}
	o.protect(s.gate)
	r.elected.Add(1)
	r.take(&post{office: o, term: term, route: &api.Route{Leader: r.self.GRPC, Replica: r.self.GRPC, Service: o.service, Ended: term.Done()}})
	s.config.Logger.Info("leading", "as", r.self.GRPC, "loadedIn", time.Since(began).Round(time.Millisecond))
	select {
	case <-term.Done():
		s.config.Logger.Warn("lost the leadership", "cause", term.Err())
	case <-s.stopping.Done():
		s.config.Logger.Info("handing over")
	}
	r.take(&post{})
	return o.unwind()
}

// follow passes calls to a leader, and keeps up with its changes, until its term is over.
func (r *replica) follow(ctx context.Context, leader *etcd.Leader) error {
	s := r.server
	following := &lifetime{fail: s.stop}
	defer func() { _ = following.unwind() }() // Its parts only stop.
	var to contact
	if json.Unmarshal(leader.Contact, &to) != nil || to.Pass == nil {
		s.config.Logger.Warn("the store is held by a process that takes no calls", "holder", leader.Name)
		r.take(&post{refusal: errHeld})
	} else {
		link, err := newLink(to, s.config.Logger)
		if err != nil {
			return err
		}
		following.onStop(link.retire)
		following.spawn("checking the leader", func(ctx context.Context) error { return link.check(ctx, s.publishHealth) })
		following.spawn("standing by", r.standBy)
		p := &post{link: link, ended: make(chan struct{})}
		p.route = &api.Route{Leader: leader.Name, Replica: r.self.GRPC, Conn: link.conn, Pass: to.Pass, Ended: p.ended}
		r.take(p)
		s.config.Logger.Info("following", "leader", leader.Name)
	}
	defer r.take(&post{})
	for {
		r.cluster.AwaitChange(ctx, leader)
		if now, err := r.cluster.Leader(ctx); err != nil || now == nil || now.Term != leader.Term {
			return err
		}
	}
}

func (r *replica) standBy(ctx context.Context) error {
	standby := <-r.standby
	defer func() { r.standby <- standby }()
	for failing := false; ctx.Err() == nil; sleep(ctx, standbyPeriod) {
		err := r.catchUp(ctx, standby)
		if err != nil && !failing && ctx.Err() == nil {
			r.server.config.Logger.Warn("cannot keep up with the leader's changes; taking over would be slower", "error", err)
		}
		failing = err != nil
		r.followed.Store(standby.Revision())
	}
	return nil
}

func (r *replica) catchUp(ctx context.Context, standby *ledger.Standby) error {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	view, err := r.cluster.View(ctx)
	if err != nil {
		return err
	}
	return standby.Follow(ctx, view)
}
