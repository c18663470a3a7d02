//go:build e2e

package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/test/etcdrig"
)

var (
	kill        = fault{"kill -9", killAndRestart}
	drain       = fault{"SIGTERM", func(r *run) { r.drain(r.servers[0]); r.restart(r.servers[0]) }}
	failedWrite = fault{"failed writes", limitFileSize}
	failedSync  = fault{"failed syncs", failSyncs}
)

func times(n int, faults ...fault) []fault { return slices.Repeat(faults, max(n, 1)) }

func onBolt(t *testing.T, data string, command ...string) *run {
	return newRun(t, startServer(t, "server", command, "--data", data))
}

func TestBolt(t *testing.T) {
	data := t.TempDir()
	r := onBolt(t, data, binary())
	counts := r.survive(append(times(*kills, kill), times(*kills/4, failedWrite, failedSync)...))
	if counts.repeated == 0 || counts.unanswered == 0 || counts.waited == 0 || counts.evictions == 0 {
		t.Errorf("the run tried too little: %+v", counts)
	}
	r.servers[0].Kill()
	topoplace(t, "verify", data)
}

const diskBytes = 32 << 20

func TestFullDisk(t *testing.T) {
	disk := t.TempDir()
	must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", diskBytes)))
	t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	full := fault{"full disk", func(r *run) { fillDisk(r, disk, func(*run) {}) }}
	restartedFull := fault{"kill -9 on a full disk", func(r *run) {
		fillDisk(r, disk, func(r *run) {
			r.servers[0].Kill()
			r.servers[0].Start()
			r.revisionAt(r.servers[0])
		})
	}}
	onBolt(t, filepath.Join(disk, "data"), binary()).survive(times(min(*kills/10, 20), full, restartedFull))
}

func TestSIGTERMAnswersEveryCallThatItCommits(t *testing.T) {
	if counts := onBolt(t, t.TempDir(), binary()).survive(times(*kills/4, drain)); counts.grantedUnheard > 0 {
		t.Errorf("%d Reserves were granted and not answered", counts.grantedUnheard)
	}
}

func TestDamagedStoreIsRefusedAndABackupTakesOver(t *testing.T) {
	data, saved := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	r := onBolt(t, data, binary())
	s := r.servers[0]
	r.addPools(0)
	reserveJob := func(name int) error {
		return (&attempt{ask: ask{verb: reserve, name: name, request: "r", members: 1}}).send(r.ctx, s.client)
	}
	must(t, reserveJob(0))
	topoplace(t, "backup", saved, "--server", s.grpc)
	s.Kill()
	must(t, os.Truncate(filepath.Join(data, bolt.FileName), 5*int64(os.Getpagesize())/2))
	if s.Start(); s.Wait() != 1 || !strings.Contains(s.Log(), "the store is damaged") {
		t.Fatal("the server did not refuse the store")
	}

	must(t, os.RemoveAll(data))
	topoplace(t, "restore", saved, "--data", data)
	r.restart(s)
	if err := reserveJob(1); client.ErrorReason(err) != pb.ErrorReason_PAUSED {
		t.Fatalf("before resume: got %v, want PAUSED", err)
	}
	topoplace(t, "resume", "--server", s.grpc)
	must(t, reserveJob(1))
	if listing := topoplace(t, "get", "reservations", "-n", poolName(0), "--server", s.grpc); strings.Count(listing, "active") != 2 {
		t.Errorf("want the restored job and the new one:\n%s", listing)
	}
}

// kill also notices a server that had already died of something else.
func (r *run) kill(s *server) {
	if s.Kill(); s.Wait() >= 0 {
		r.fail(fmt.Errorf("a server ended by itself, with status %d", s.Wait()))
	}
}

func (r *run) drain(s *server) {
	if s.Signal(syscall.SIGTERM); s.Wait() != 0 {
		r.fail(fmt.Errorf("on SIGTERM a server ended with status %d", s.Wait()))
	}
}

func (r *run) restart(s *server) {
	s.Start()
	r.awaitWrite(s)
}

func killAndRestart(r *run) {
	s, since := r.servers[0], time.Now()
	r.kill(s)
	if r.random.IntN(5) == 0 {
		r.injected["kill -9 while starting"]++
		s.Start()
		time.Sleep(time.Duration(r.random.IntN(100)) * time.Millisecond)
		r.kill(s)
		since = time.Now()
	}
	r.restart(s)
	r.noteOutage("kill -9", since)
}

// awaitFailedCommits returns once this many more commits have failed under write.
func (r *run) awaitFailedCommits(n int64, write func() error) {
	var failed int64
	r.await("commits to fail", func() error {
		if client.ErrorReason(write()) == pb.ErrorReason_OUTCOME_UNKNOWN {
			failed++
		}
		return atLeast(failed, n)
	})
}

// limitFileSize makes the kernel refuse writes past some point early in the store's file.
func limitFileSize(r *run) {
	s := r.servers[0]
	var usual unix.Rlimit
	must(r.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, nil, &usual))
	must(r.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 8<<10 + r.random.Uint64N(16<<10), Max: usual.Max}, nil))
	r.awaitFailedCommits(1+r.random.Int64N(3), func() error { return r.probe(s) })
	must(r.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &usual, nil))
	r.awaitWrite(s)
}

// failSyncs fails every third sync. A commit has two, and if the second fails the commit is in the file all the same.
func failSyncs(r *run) {
	s := r.servers[0]
	tracer := etcdrig.Run(r.t, "strace", "strace", "--follow-forks", "--attach="+strconv.Itoa(s.PID()), "--quiet=all", "--output="+os.DevNull,
		"--trace=fdatasync", "--inject=fdatasync:error=EIO:when=2+3")
	r.awaitFailedCommits(1+r.random.Int64N(3), func() error { return r.probe(s) })
	tracer.Signal(syscall.SIGINT)
	tracer.Wait()
	r.awaitWrite(s)
}

// fillDisk takes all the room there is, and then grows the store until it has used up its free pages.
func fillDisk(r *run, disk string, meanwhile func(*run)) {
	filler, err := os.Create(filepath.Join(disk, "filler"))
	must(r.t, err)
	if _, err := filler.Write(make([]byte, diskBytes)); !errors.Is(err, unix.ENOSPC) {
		r.t.Fatalf("filling the disk: got %v, want ENOSPC", err)
	}
	r.awaitFailedCommits(3, func() error {
		labels := map[string]string{}
		for r.probes++; len(labels) < 64; {
			labels[fmt.Sprint("ballast-", len(labels))] = fmt.Sprintf("%063d", r.probes)
		}
		_, err := r.servers[0].client.UpdateNode(r.ctx, &pb.UpdateNodeRequest{Name: nodeName(0, 0), SetLabels: labels})
		return err
	})
	meanwhile(r)
	must(r.t, errors.Join(filler.Close(), os.Remove(filler.Name())))
	r.awaitWrite(r.servers[0])
}
