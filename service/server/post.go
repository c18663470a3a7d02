package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/store/etcd"
)

// takeoverTime is what a call allows a new leader, beyond the old one's lease.
const takeoverTime = 2 * time.Second

// The causes are in the log: they name files and hosts.
var (
	errNoEtcd    = api.Errorf(pb.ErrorReason_NOT_READY, "this replica has no leader, because it cannot use etcd")
	errHeld      = api.Errorf(pb.ErrorReason_NOT_READY, "the store is held by a command such as restore")
	errElecting  = api.Errorf(pb.ErrorReason_NOT_READY, "the replicas are choosing a leader")
	errNotLeader = api.Errorf(pb.ErrorReason_NOT_READY, "the call was passed to a replica that does not lead")
)

// post is what a replica is for the present. It is immutable.
type post struct {
	// A leader has an office and a term, a follower has a link, and both have a route.
	office *office
	term   *etcd.Store
	link   *link
	route  *api.Route
	// refusal is set where no leader is to be expected soon.
	refusal error
	// ended is closed when the replica takes another post.
	ended chan struct{}
}

// leads is true only at a moment when no other replica can lead.
func (p *post) leads() bool { return p.office != nil && p.term.Err() == nil }

func (r *replica) take(next *post) {
	if next.ended == nil {
		next.ended = make(chan struct{})
	}
	close(r.post.Swap(next).ended)
	r.server.publishHealth()
}

// await returns a post that has a route.
func (r *replica) await(ctx context.Context, passedOn bool, deadline time.Time) (*post, error) {
	for {
		p := r.post.Load()
		switch {
		case p.leads(), p.link != nil && !passedOn:
			return p, nil
		case p.link != nil:
			return nil, errNotLeader
		case p.refusal != nil:
			return nil, p.refusal
		}
		select {
		case <-p.ended:
		case <-time.After(time.Until(deadline)):
			return nil, errElecting
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Route implements api.Router.
func (r *replica) Route(ctx context.Context, passedOn bool, deadline time.Time) (*api.Route, error) {
	p, err := r.await(ctx, passedOn, deadline)
	if err != nil {
		return nil, err
	}
	return p.route, nil
}

// Patience implements api.Router. A call can sit out the death of a leader.
func (r *replica) Patience() time.Duration {
	return cmp.Or(r.server.config.Etcd.Lease, etcd.DefaultLease) + takeoverTime
}

// handler serves the dashboard and the extensions. Only the leader has their rules, and applies them.
func (r *replica) handler() http.Handler {
	elsewhere := r.server.gate.Protect("leader", access.Anyone, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch p, err := r.await(request.Context(), request.Header.Get(access.VoucherHeader) != "", time.Now().Add(r.Patience())); {
		case err != nil:
			api.WriteError(w, err)
		case p.link != nil:
			p.link.ServeHTTP(w, request)
		default:
			p.office.routes.ServeHTTP(w, request)
		}
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if p := r.post.Load(); p.leads() {
			p.office.routes.ServeHTTP(w, request)
			return
		}
		elsewhere.ServeHTTP(w, request)
	})
}

// unready returns why a call would not be answered at once.
func (r *replica) unready() (string, error) {
	switch p := r.post.Load(); {
	case p.leads():
		return p.office.unready()
	case p.link == nil:
		return "no leader", cmp.Or(p.refusal, errElecting)
	case !p.link.healthy.Load():
		return "leader", errElecting
	}
	return "", nil
}

func (r *replica) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "topoplace_leader", Help: "1 while this replica leads."},
			func() float64 { return oneIf(r.post.Load().leads()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "topoplace_elections_won_total", Help: "Times that this replica became the leader."},
			func() float64 { return float64(r.elected.Load()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "topoplace_standby_revision", Help: "The revision that this follower holds in memory; 0 on the leader."},
			func() float64 { return float64(r.followed.Load()) }),
	}
}
