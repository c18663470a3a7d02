package main

import (
	"context"
	"encoding/binary"
	"errors"
	"log"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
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
	return nil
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
