package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.etcd.io/bbolt"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

const samplesPerTurn = 400

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// measureLatencies times one client's Reserves, empty RPCs and bare commits.
func (b *bench) measureLatencies(ctx context.Context, r *results) (err error) {
	log.Print("measuring one client's latency")
	db, err := bbolt.Open(filepath.Join(b.folder, "bare.db"), 0o600, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	commit, empty := stopwatch{timed: bareCommit(db)}, stopwatch{timed: b.empty}
	reserve := stopwatch{timed: b.reserving(b.jobs.mixed), between: b.release}
	for range turns {
		if err := errors.Join(commit.turn(ctx), empty.turn(ctx), reserve.turn(ctx)); err != nil {
			return err
		}
	}
	r.commit, r.emptyLatency, r.reserveLatency = median(commit.times), median(empty.times), median(reserve.times)
	r.quietTail = percentile(reserve.times, 99)
	r.busyTail, err = b.measureTailBesideLongPlaces(ctx)
	if err != nil {
		return err
	}
	r.checkpoint, err = b.measureCheckpoints(ctx)
	return err
}

func percentile(times []time.Duration, percent int) time.Duration {
	slices.Sort(times)
	return times[len(times)*percent/100]
}

// longestPlace has as many members as a workload may, in elastic groups that compete for the same nodes.
func longestPlace() *pb.Workload {
	const groups = 8
	w := &pb.Workload{}
	for i := range groups {
		g := job{shape: shape{cpus: 9 + 2*i, mib: 16 << 10, alignment: "single-numa-node"}}.workload().Groups[0]
		g.Name, g.Count, g.MinCount = fmt.Sprint("g", i), new(int32(fleet.MaxMembers/groups)), new(int32(1))
		w.Groups = append(w.Groups, g)
	}
	return w
}

// measureTailBesideLongPlaces returns the 99th percentile of one client's Reserves, while another asks for the longest Place again and again.
func (b *bench) measureTailBesideLongPlaces(ctx context.Context) (time.Duration, error) {
	background, stop := context.WithCancel(ctx)
	defer stop()
	placing := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, err = b.client.Place(background, &pb.PlaceRequest{Workload: longestPlace()})
		}
		placing <- err
	}()
	reserve := stopwatch{timed: b.reserving(b.jobs.mixed), between: b.release}
	for range turns {
		if err := reserve.turn(ctx); err != nil {
			return 0, err
		}
	}
	select {
	case err := <-placing:
		return 0, fmt.Errorf("the longest Place: %w", err)
	default:
		return percentile(reserve.times, 99), nil
	}
}

// measureCheckpoints returns the longest pause of commits under one client's churn, rounded up to a bucket of the server's histogram.
func (b *bench) measureCheckpoints(ctx context.Context) (longest time.Duration, err error) {
	const pauses = "topoplace_maintenance_pause_seconds"
	before, errBefore := b.histogram(ctx, pauses)
	_, err = drive(ctx, b.server, 1, times(5000), b.churning(b.jobs.mixed))
	after, errAfter := b.histogram(ctx, pauses)
	if err := errors.Join(errBefore, err, errAfter); err != nil {
		return 0, err
	}
	for i, bucket := range after.GetBucket() {
		within := bucket.GetCumulativeCount() - before.GetBucket()[i].GetCumulativeCount()
		if within > 0 && within == after.GetSampleCount()-before.GetSampleCount() && !math.IsInf(bucket.GetUpperBound(), 1) {
			return time.Duration(bucket.GetUpperBound() * float64(time.Second)), nil
		}
	}
	return 0, errors.New("there was no checkpoint, or one took longer than the histogram shows")
}

func (b *bench) histogram(ctx context.Context, name string) (*dto.Histogram, error) {
	var page bytes.Buffer
	if _, err := b.get(ctx, "/metrics", &page); err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&page)
	if err != nil || families[name] == nil {
		return nil, errors.Join(fmt.Errorf("cannot read the metric %s", name), err)
	}
	return families[name].GetMetric()[0].GetHistogram(), nil
}

// A stopwatch times one client's steps. between runs after each, untimed.
type stopwatch struct {
	timed, between step
	times          []time.Duration
}

func (s *stopwatch) turn(ctx context.Context) error {
	r := rand.New(rand.NewPCG(seeds.Add(1), 0))
	for range samplesPerTurn {
		start := time.Now()
		_, err := s.timed(ctx, r)
		if s.times = append(s.times, time.Since(start)); err == nil && s.between != nil {
			_, err = s.between(ctx, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bareCommit is a synced commit of one small record.
func bareCommit(db *bbolt.DB) step {
	var serial uint64
	return func(context.Context, *rand.Rand) (int, error) {
		serial++
		return 1, db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("records"))
			if err != nil {
				return err
			}
			return bucket.Put(binary.BigEndian.AppendUint64(nil, serial), make([]byte, 256))
		})
	}
}
