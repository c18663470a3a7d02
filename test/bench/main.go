// Command bench loads a fleet into a real topoplace server, drives it over
// gRPC, and prints its speed beside baselines from the same run: an empty RPC,
// bare bbolt commits, and kube-scheduler on the same nodes and pods.
//
// Run it from the repository's root, on Linux, on a machine that is otherwise
// idle. Everything listens on loopback and ends with the command.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

type options struct {
	nodes, largeNodes, reservations, waiters int
	phase                                    time.Duration
	scheduler                                bool
	binary, folder, profiles                 string
}

func main() {
	log.SetFlags(log.Ltime)
	var o options
	flag.IntVar(&o.nodes, "nodes", 5000, "nodes in the fleet")
	flag.IntVar(&o.largeNodes, "large", 50000, "nodes in the large fleet; 0 skips it")
	flag.IntVar(&o.reservations, "reservations", 150000, "reservations, and imported pods, at which memory is read; 0 skips that")
	flag.IntVar(&o.waiters, "waiters", 10000, "requests in line while a rate is measured; 0 skips that")
	flag.DurationVar(&o.phase, "phase", 4*time.Second, "how long each rate is measured")
	flag.BoolVar(&o.scheduler, "scheduler", true, "measure kube-scheduler, which needs etcd, kube-apiserver and kube-scheduler on PATH")
	flag.StringVar(&o.binary, "binary", "", "a built topoplace; by default ./cmd/topoplace is built")
	flag.StringVar(&o.folder, "dir", "", "where to keep the stores; it must be on a real disk (default the temporary folder)")
	flag.StringVar(&o.profiles, "profiles", "", "save the server's CPU and heap profiles in this folder")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) (err error) {
	if o.scheduler {
		for _, program := range []string{"etcd", "kube-apiserver", "kube-scheduler"} {
			if _, err := exec.LookPath(program); err != nil {
				return fmt.Errorf("%w; install it, or give -scheduler=false", err)
			}
		}
	}
	if o.folder, err = os.MkdirTemp(o.folder, "topoplace-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(o.folder)
	if o.binary == "" {
		o.binary = filepath.Join(o.folder, "topoplace")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", o.binary, "./cmd/topoplace").CombinedOutput(); err != nil {
			return fmt.Errorf("building topoplace: %w\n%s", err, out)
		}
	}
	var r results
	// A late failure should not cost what has been measured.
	defer func() { r.print(os.Stdout, o) }()
	base, err := measureFleet(ctx, o, o.nodes, &r.base, func(b *bench) error { return b.measureTargets(ctx, o, &r) })
	if err != nil {
		return err
	}
	if o.reservations > 0 {
		if r.importResident, err = measureImport(ctx, o, base); err != nil {
			return err
		}
	}
	if o.largeNodes > 0 {
		if _, err := measureFleet(ctx, o, o.largeNodes, &r.large, nil); err != nil {
			return err
		}
	}
	if o.scheduler {
		if r.scheduler, err = measureScheduler(ctx, o.folder, o.nodes, base); err != nil {
			return err
		}
	}
	return nil
}
