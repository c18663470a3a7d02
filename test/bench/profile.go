package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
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
	go func() { saved <- b.profile(ctx, name, fmt.Sprintf("profile?seconds=%.0f", max(1, duration.Seconds()))) }()
	s, err := drive(ctx, b.server, clients, lasting(duration), do)
	return s, errors.Join(err, <-saved)
}
