package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// A measure and its baseline take turns, so that a drift in the machine's speed touches both alike.
const turns = 5

// scaling is what is compared between fleet sizes.
type scaling struct {
	reservations int
	mixed, known sample
	resident     int64
	startUp      time.Duration
}

type results struct {
	base, large scaling

	commit, emptyLatency, reserveLatency time.Duration
	quietTail, busyTail, checkpoint      time.Duration
	empty, place, churn                  sample
	quietChurn, busyChurn                sample
	reserve, unseen, gang                sample
	chores                               chores
	waiting                              waiting
	refusedShare                         float64
	crowdedResident, importResident      int64
	lock                                 lockShare

	scheduler schedulerCost
}

// cluster is a loaded fleet, for kube-scheduler to be given the same.
type cluster struct {
	nodes []*pb.Node
	pods  []granted
	jobs  *jobs
}

// measureFleet loads a fleet, measures how it scales, and then lets more measure it further.
func measureFleet(ctx context.Context, o options, nodes int, s *scaling, more func(*bench) error) (*cluster, error) {
	b := &bench{binary: o.binary, folder: o.folder, profiles: o.profiles, nodes: nodes, jobs: newJobs(nodes)}
	defer b.stop()
	_, err := b.start(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.load(ctx); err != nil {
		return nil, err
	}
	log.Print("measuring churn")
	// A large heap is collected seldom, and a fair figure spans several collections.
	long := o.phase * time.Duration(2+nodes/2500)
	if s.mixed, err = b.driveProfiled(ctx, "churn", long, b.churning(b.jobs.mixed)); err != nil {
		return nil, err
	}
	if s.known, err = b.driveProfiled(ctx, "known", long, b.churning(b.jobs.known)); err != nil {
		return nil, err
	}
	s.reservations, s.resident = len(b.live), b.server.resident()
	var loaded *cluster
	if more != nil {
		listed, err := b.client.AllNodes(ctx, &pb.ListNodesRequest{})
		if err != nil {
			return nil, err
		}
		loaded = &cluster{listed.GetNodes(), slices.Clone(b.live), b.jobs}
	}
	var startUps [3]time.Duration
	for i := range startUps {
		b.stop()
		if startUps[i], err = b.start(ctx); err != nil {
			return nil, err
		}
	}
	if s.startUp = median(startUps[:]); more == nil {
		return loaded, nil
	}
	return loaded, more(b)
}

func (b *bench) measureTargets(ctx context.Context, o options, r *results) (err error) {
	measure := func(what string, into *sample, clients int, more func() bool, do step) {
		if err == nil {
			log.Print("measuring ", what)
			var s sample
			s, err = drive(ctx, b.server, clients, more, do)
			*into = into.plus(s)
		}
	}
	var unused sample
	measure("nothing while the caches fill", &unused, clients, lasting(o.phase/2), b.churning(b.jobs.mixed))
	asked, refused := b.names.Load(), b.refused.Load()
	for range turns {
		measure("an empty RPC", &r.empty, clients, lasting(o.phase/2), b.empty)
		measure("Place", &r.place, clients, lasting(o.phase/2), b.placing(b.jobs.mixed))
		measure("Reserve and Release", &r.churn, clients, lasting(o.phase/2), b.churning(b.jobs.mixed))
	}
	r.refusedShare = float64(b.refused.Load()-refused) / float64(max(1, b.names.Load()-asked))
	for range turns {
		measure("nothing while room is made", &unused, clients, times(b.nodes/2), b.release)
		measure("Reserve", &r.reserve, clients, times(b.nodes/2), b.reserving(b.jobs.mixed))
	}
	if err == nil {
		r.lock, err = b.measureLockShare(ctx, o.phase)
	}
	measure("unseen shapes", &r.unseen, clients, times(4000), b.placing(b.jobs.unseen))
	measure("nothing while the caches fill again", &unused, clients, times(4000), b.churning(b.jobs.mixed))
	if err != nil {
		return err
	}
	if b.profiles != "" {
		if _, err := b.driveProfiled(ctx, "place", o.phase, b.placing(b.jobs.mixed)); err != nil {
			return err
		}
	}
	if err := b.measureLatencies(ctx, r); err != nil {
		return err
	}
	if r.gang, err = b.measureGang(ctx); err != nil {
		return err
	}
	quiet := func() { measure("quiet churn", &r.quietChurn, clients, lasting(2*o.phase), b.churning(b.jobs.mixed)) }
	if quiet(); err != nil {
		return err
	}
	log.Print("measuring churn beside other work")
	r.busyChurn, err = b.measureBusy(ctx, 6*o.phase, &r.chores)
	if quiet(); err == nil && o.waiters > 0 {
		err = b.measureWaiting(ctx, o.waiters, 4*o.phase, &r.waiting)
	}
	if err != nil || o.reservations == 0 {
		return err
	}
	log.Printf("filling to %d reservations", o.reservations)
	r.crowdedResident, err = b.measureCrowded(ctx, o.reservations)
	return err
}

// measureGang reserves the gang several times, and counts the server's CPU for the Reserves alone.
func (b *bench) measureGang(ctx context.Context) (total sample, err error) {
	log.Print("measuring a gang")
	for range 30 {
		s, err := each(ctx, b.server, 1, 1, func(ctx context.Context, _ int) error {
			_, err := b.client.Reserve(ctx, &pb.ReserveRequest{Name: "gang", Workload: gang()})
			return err
		})
		if err != nil {
			return total, err
		}
		total = total.plus(s)
		if _, err := b.client.Release(ctx, &pb.ReleaseRequest{Name: "gang"}); err != nil {
			return total, err
		}
	}
	return total, nil
}

// measureCrowded tops the fleet up with small jobs, and returns the server's resident memory.
func (b *bench) measureCrowded(ctx context.Context, reservations int) (int64, error) {
	for len(b.live) < reservations {
		before := len(b.live)
		if _, err := drive(ctx, b.server, clients, times(reservations-before), b.reserving(b.jobs.small)); err != nil {
			return 0, err
		}
		if len(b.live) == before {
			return 0, errors.New("the fleet has no room for so many reservations; lower -reservations")
		}
	}
	resident := b.server.resident()
	return resident, b.profile(ctx, "heap", "heap?gc=1")
}
