//go:build e2e

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

const (
	callTimeout = 2 * time.Second
	// holdTTL is about the time to a client's next call on the hold, so that Confirm races expiry.
	holdTTL = 20 * time.Millisecond
	// maxLead is how far clients run ahead of the watcher, so that compaction never overtakes it.
	maxLead = 128
	// With this many extras a request is too large for the solver on which small ones take turns.
	leastExtras = 16
)

func poolName(pool int) string        { return fmt.Sprint("pool-", pool) }
func jobName(name int) string         { return fmt.Sprint("job-", name) }
func nodeName(pool, index int) string { return fmt.Sprintf("node-%d-%d", pool, index) }

// numberOf returns the number that a name ends with.
func numberOf(name string) int {
	number, _ := strconv.Atoi(name[len(strings.TrimRight(name, "0123456789")):])
	return number
}

// caller is one client. It sends each request until it has an answer, as a scheduler would.
type caller struct {
	*run
	id     int
	random *rand.Rand
	// server picks the replica, and moves on from one that does not answer.
	sent, server int
	// known are reservations that it has heard of, and earlier are its own Reserves with a request id.
	known, earlier []ask
}

func (c *caller) work(until context.Context) {
	for until.Err() == nil {
		if c.watcherKeepsUp() {
			c.persist(c.choose())
		}
		time.Sleep(time.Duration(c.random.IntN(2000)) * time.Microsecond)
	}
}

func (c *caller) watcherKeepsUp() bool {
	watched, shown := c.history.progress()
	return shown-watched < maxLead
}

func (c *caller) replica() *client.Client { return c.servers[(c.id+c.server)%len(c.servers)].client }

func (c *caller) choose() ask {
	in := ask{pool: int(c.firstPool.Load()) + c.id%poolsAtOnce, name: c.random.IntN(poolNames)}
	switch roll := c.random.IntN(100); {
	case roll < 75 && len(c.known) > 0:
		last := len(c.known) - 1
		in = c.known[last]
		if in.verb = confirm; roll >= 20 {
			in.verb, c.known = release, c.known[:last]
		}
	case roll%10 == 0 && len(c.earlier) > 0:
		// Mostly these have ended, and some are from before the last fault.
		in = c.earlier[max(0, len(c.earlier)-1-c.random.IntN(64))]
	case roll%10 == 1:
		in.verb = get
	case roll%10 == 2:
		in.verb = list
	case roll%20 == 3:
		in.verb, in.members, in.extras = place, 1+c.random.IntN(3), 25*leastExtras
	default:
		in.verb, in.request, in.members = reserve, c.nextID(), 1+c.random.IntN(3)
		in.hasID, in.hold = c.random.IntN(4) > 0, c.random.IntN(3) == 0
		if c.random.IntN(2) == 0 {
			// A few extras are fitted again as the plan commits, and many make it be repaired first.
			in.extras = leastExtras + c.random.IntN(2)*c.random.IntN(2*leastExtras)
		}
	}
	return in
}

func (c *caller) nextID() string {
	c.sent++
	return fmt.Sprintf("c%d-%d", c.id, c.sent)
}

func (c *caller) persist(in ask) {
	for c.ctx.Err() == nil {
		a := attempt{ask: in, id: c.nextID(), client: c.id, start: c.clock()}
		// Moving on now and then leaves calls waiting at a frozen leader when it wakes.
		if c.sent%64 == 0 {
			c.server++
		}
		err := a.send(c.ctx, c.replica())
		a.end = c.clock()
		if err != nil {
			c.fail(fmt.Errorf("%s: %w", describe(in, a.answer), err))
			return
		}
		if c.history.add(a); a.outcome != unknown {
			c.answers.Add(1)
			c.learn(a)
			return
		}
		c.server++
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *caller) learn(a attempt) {
	if a.booking.uid != "" && a.verb != confirm {
		c.known = append(c.known, ask{pool: a.pool, name: a.name, uid: a.booking.uid})
	}
	if a.outcome == found && a.hasID && !slices.Contains(c.earlier, a.ask) {
		c.earlier = append(c.earlier, a.ask)
	}
}

// send fills in the answer. It fails for one that no fault excuses.
func (a *attempt) send(ctx context.Context, to *client.Client) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var r *pb.Reservation
	switch namespace, name := poolName(a.pool), jobName(a.name); a.verb {
	case reserve:
		r, err = to.Reserve(ctx, a.reserveRequest())
	case confirm:
		r, err = to.Confirm(ctx, &pb.ConfirmRequest{Namespace: namespace, Name: name, Uid: a.uid})
	case release:
		r, err = to.Release(ctx, &pb.ReleaseRequest{Namespace: namespace, Name: name, Uid: a.uid})
	case get:
		r, err = to.GetReservation(ctx, &pb.GetReservationRequest{Namespace: namespace, Name: name})
	case place:
		var placed *pb.PlaceResponse
		placed, err = to.Place(ctx, &pb.PlaceRequest{Namespace: namespace, Workload: a.workload(), Nodes: a.nodes()})
		if err == nil {
			a.outcome = map[bool]outcome{true: fits, false: noFit}[placed.GetFits()]
			return nil
		}
	default:
		var page *pb.ListReservationsResponse
		if page, err = to.ListReservations(ctx, &pb.ListReservationsRequest{Namespace: namespace}); err == nil {
			a.outcome, a.revision = listed, page.GetRevision()
			for _, r := range page.GetReservations() {
				a.listing[numberOf(r.GetName())] = bookingOf(r)
			}
			return nil
		}
	}
	switch a.revision = r.GetRevision(); {
	case err != nil:
		a.outcome, err = outcomeOf(err)
	case r.GetEndTime() != nil:
		a.outcome = gone
	case a.verb == reserve && r.GetAnnotations()["attempt"] == a.id:
		a.outcome, a.booking = granted, bookingOf(r)
	default:
		a.outcome, a.booking = found, bookingOf(r)
	}
	return err
}

func (a ask) workload() *pb.Workload {
	// The label makes each request a workload of its own.
	w := &pb.Workload{Groups: []*pb.Group{{
		Count: new(int32(a.members)), Labels: map[string]string{"request": a.request},
		Resources: map[string]string{"cpu": strconv.Itoa(memberCPUs), "memory": "1Gi", fleettest.GPU: "1"},
	}}}
	if a.extras > 0 {
		w.Groups = append(w.Groups, &pb.Group{Count: new(int32(a.extras)), Resources: map[string]string{"memory": "1Mi"}})
	}
	return w
}

func (a ask) nodes() (names []string) {
	for node := range poolNodes {
		names = append(names, nodeName(a.pool, node))
	}
	return names
}

func (a *attempt) reserveRequest() *pb.ReserveRequest {
	r := &pb.ReserveRequest{Namespace: poolName(a.pool), Name: jobName(a.name), Workload: a.workload(), Nodes: a.nodes()}
	if a.hasID {
		r.RequestId = a.request
	} else {
		r.Annotations = map[string]string{"attempt": a.id}
	}
	if a.hold {
		r.Ttl = durationpb.New(holdTTL)
	}
	return r
}

func outcomeOf(err error) (outcome, error) {
	switch client.ErrorReason(err) {
	case pb.ErrorReason_NO_FIT:
		return noFit, nil
	case pb.ErrorReason_NAME_TAKEN:
		return taken, nil
	case pb.ErrorReason_NOT_FOUND, pb.ErrorReason_ENDED, pb.ErrorReason_HOLD_EXPIRED, pb.ErrorReason_GUARD_MISMATCH:
		return gone, nil
	}
	if passing(err) {
		return unknown, nil
	}
	return unknown, err
}

// passing reports whether an error is one that a fault may cause.
func passing(err error) bool {
	return client.Retryable(err) || status.Code(err) == codes.DeadlineExceeded || status.Code(err) == codes.Canceled
}

func bookingOf(r *pb.Reservation) booking {
	b := booking{uid: r.GetUid(), request: r.GetWorkload().GetGroups()[0].GetLabels()["request"], held: r.GetState() == "held"}
	for _, m := range r.GetMembers() {
		node, main := numberOf(m.GetNode()), m.GetContainers()[0]
		cpus, _ := fleet.ParseCPUSet(main.GetCpus()) // The model refuses a member without CPUs.
		for cpu := range cpus.All() {
			b.units |= cpuUnit(node, cpu)
		}
		for _, device := range main.GetDevices() {
			b.units |= gpuUnit(node, numberOf(device.GetId()))
		}
	}
	return b
}
