package etcd

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/endpointsharding"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const balancerName = "topoplace_etcd_member"

// gRPC takes a balancer only by a name that was registered before any connection was made.
func init() { balancer.Register(memberBalancerBuilder{}) }

type memberBalancerBuilder struct{}

func (memberBalancerBuilder) Name() string { return balancerName }

func (memberBalancerBuilder) Build(conn balancer.ClientConn, options balancer.BuildOptions) balancer.Balancer {
	return endpointsharding.NewBalancer(&memberBalancer{ClientConn: conn, lastFailures: map[string]*atomic.Int64{}},
		options, balancer.Get(pickfirst.Name).Build, endpointsharding.Options{})
}

// memberBalancer connects to every member, and sends all requests to one until that fails one.
//
// etcd's client would take the members in turn. But a member can keep its connection and not answer: it
// is frozen, or cut off, or has lost a read in an election, which in etcd 3.4 holds up all its reads for
// seven seconds. Every third request would then wait for its time-out, and a takeover makes dozens.
type memberBalancer struct {
	balancer.ClientConn
	// failures counts them, and lastFailures has the count at each member's latest, by its address.
	failures     atomic.Int64
	mu           sync.Mutex
	lastFailures map[string]*atomic.Int64
}

type readyMember struct {
	balancer.Picker
	lastFailure *atomic.Int64
}

// UpdateState is called whenever a member's connection comes or goes.
func (b *memberBalancer) UpdateState(state balancer.State) {
	b.mu.Lock()
	defer b.mu.Unlock()
	picker := memberPicker{failures: &b.failures}
	for _, child := range endpointsharding.ChildStatesFromPicker(state.Picker) {
		if child.State.ConnectivityState == connectivity.Ready {
			address := child.Endpoint.Addresses[0].Addr
			b.lastFailures[address] = cmp.Or(b.lastFailures[address], new(atomic.Int64))
			picker.members = append(picker.members, readyMember{child.State.Picker, b.lastFailures[address]})
		}
	}
	if len(picker.members) > 0 {
		state.Picker = picker
	}
	b.ClientConn.UpdateState(state)
}

type memberPicker struct {
	members  []readyMember
	failures *atomic.Int64
}

// Pick chooses the member whose last failure is longest ago.
func (p memberPicker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	member := slices.MinFunc(p.members, func(a, b readyMember) int { return cmp.Compare(a.lastFailure.Load(), b.lastFailure.Load()) })
	result, err := member.Pick(info)
	result.Done = func(done balancer.DoneInfo) {
		if code := status.Code(done.Err); code == codes.DeadlineExceeded || code != codes.Canceled && done.Err != nil && transient(done.Err) {
			member.lastFailure.Store(p.failures.Add(1))
		}
	}
	return result, err
}
