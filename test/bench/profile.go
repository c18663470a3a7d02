package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"
)

// profile saves one of the server's profiles, if they were asked for.
func (b *bench) profile(ctx context.Context, name, source string) error {
	if b.profiles == "" {
		return nil
	}
	file, err := os.Create(filepath.Join(b.profiles, fmt.Sprintf("%s-%d.prof", name, b.nodes)))
	if err != nil {
		return err
	}
	_, err = b.get(ctx, "/debug/pprof/"+source, file)
	return errors.Join(err, file.Close())
}

// driveProfiled has all clients repeat a step for a time, under a CPU profile if those were asked for.
func (b *bench) driveProfiled(ctx context.Context, name string, duration time.Duration, do step) (sample, error) {
	saved := make(chan error)
	go func() { saved <- b.profile(ctx, name, cpuProfile(duration)) }()
	s, err := drive(ctx, b.server, clients, lasting(duration), do)
	return s, errors.Join(err, <-saved)
}

// lockShare is the server's CPU time by its profile, and the part of that with the ledger's lock held.
type lockShare struct{ locked, all time.Duration }

// lockHolder is the function that every change and read of the ledger runs in.
const lockHolder = "service/ledger.(*Ledger).Apply"

func (b *bench) measureLockShare(ctx context.Context, duration time.Duration) (share lockShare, err error) {
	log.Print("measuring the lock's share")
	var raw bytes.Buffer
	fetched := make(chan error)
	go func() {
		_, err := b.get(ctx, "/debug/pprof/"+cpuProfile(duration), &raw)
		fetched <- err
	}()
	_, err = drive(ctx, b.server, clients, lasting(duration), b.churning(b.jobs.mixed))
	if err := errors.Join(err, <-fetched); err != nil {
		return share, err
	}
	parsed, err := profile.Parse(&raw)
	if err != nil {
		return share, err
	}
	holdsLock := func(l *profile.Location) bool {
		return slices.ContainsFunc(l.Line, func(line profile.Line) bool { return strings.HasSuffix(line.Function.Name, lockHolder) })
	}
	for _, s := range parsed.Sample {
		cpu := time.Duration(s.Value[1]) // The first value counts samples, and the second nanoseconds.
		share.all += cpu
		if slices.ContainsFunc(s.Location, holdsLock) {
			share.locked += cpu
		}
	}
	if share.locked == 0 {
		return share, fmt.Errorf("the profile has no %s", lockHolder)
	}
	return share, nil
}

func cpuProfile(duration time.Duration) string {
	return fmt.Sprintf("profile?seconds=%.0f", max(1, duration.Seconds()))
}
