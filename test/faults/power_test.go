//go:build e2e

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/test/etcdrig"
)

// EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH stops a file system, and writes neither its journal nor its dirty pages.
const (
	ext4Shutdown       = 0x8004587d
	ext4WithoutFlushes = 2
)

// disk is an ext4 file system in a file.
type disk struct {
	t                  *testing.T
	image, mount, data string
}

func newDisk(t *testing.T) *disk {
	if unix.Access("/dev/loop-control", unix.W_OK) != nil {
		t.Skip("a power cut needs root and loop devices")
	}
	d := &disk{t: t, image: filepath.Join(t.TempDir(), "image"), mount: t.TempDir()}
	d.data = filepath.Join(d.mount, "new", "data")
	d.command("mkfs.ext4", "-q", "-b", "4096", d.image, "256M")
	d.command("mount", "-o", "loop", d.image, d.mount)
	t.Cleanup(d.unmount)
	return d
}

func (d *disk) command(program string, args ...string) {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		d.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func (d *disk) unmount() {
	etcdrig.Eventually(d.t, "the disk to be unmounted", func(context.Context) error { return unix.Unmount(d.mount, 0) })
}

// losePower drops all that was not synced. No program may have a file open.
func (d *disk) losePower() {
	var mounted, around unix.Stat_t
	root, err := os.Open(d.mount)
	must(d.t, err)
	must(d.t, errors.Join(unix.Fstat(int(root.Fd()), &mounted), unix.Stat(filepath.Dir(d.mount), &around)))
	if mounted.Dev == around.Dev {
		d.t.Fatal("the disk is not mounted, and the file system around it must not be stopped")
	}
	must(d.t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, ext4WithoutFlushes), root.Close()))
	d.unmount()
	d.command("mount", "-o", "loop", d.image, d.mount)
}

// writeSomePages lets about half of the store's unsynced pages reach the disk, as the kernel may at any time.
func (d *disk) writeSomePages(r *run) {
	file, err := os.Open(filepath.Join(d.data, bolt.FileName))
	must(d.t, err)
	defer file.Close()
	info, err := file.Stat()
	must(d.t, err)
	for at, page := int64(0), int64(os.Getpagesize()); at < info.Size(); at += page {
		if r.random.IntN(2) == 0 {
			must(d.t, unix.SyncFileRange(int(file.Fd()), at, page, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
		}
	}
}

func (d *disk) powerCuts(n int) []fault {
	cut := func(name string, before func(*run)) fault {
		return fault{name, func(r *run) {
			r.kill(r.servers[0])
			before(r)
			d.losePower()
			r.restart(r.servers[0])
		}}
	}
	return times(n/2, cut("power cut", func(*run) {}), cut("power cut after some unsynced writes", d.writeSomePages))
}

func TestPowerCut(t *testing.T) {
	must(t, powerCutAfterKill(t, binary()))
	d := newDisk(t)
	r := onBolt(t, d.data, binary())
	r.survive(d.powerCuts(*kills))
	r.servers[0].Kill()
	topoplace(t, "verify", d.data)
}

func powerCutsUnderLoad(t *testing.T, command ...string) error {
	d := newDisk(t)
	return onBolt(t, d.data, command...).trial(d.powerCuts(2))
}

// powerCutAfterKill kills a server as it is about to sync a whole commit, reads that commit from the next
// server, and then cuts the power. There are no clients, since any further commit would sync this one too.
func powerCutAfterKill(t *testing.T, command ...string) error {
	d := newDisk(t)
	r := onBolt(t, d.data, command...)
	s := r.servers[0]
	var acknowledged, shown int64
	// strace counts by thread, so at times it meets the first of a commit's two syncs.
	r.await("a commit that is written and not synced", func() error {
		acknowledged = r.revisionAt(s)
		tracer := etcdrig.Run(t, "strace", "strace", "--follow-forks", "--attach="+strconv.Itoa(s.PID()), "--quiet=all", "--output="+os.DevNull,
			"--trace=fdatasync", "--inject=fdatasync:error=EIO:signal=KILL:when=2")
		r.await("the kill", func() error {
			if r.probe(s) == nil {
				acknowledged++
				return errors.New("the server still commits")
			}
			return nil
		})
		s.Kill()
		tracer.Kill()
		s.Start()
		shown = r.revisionAt(s)
		return atLeast(shown, acknowledged+1)
	})
	s.Kill()
	d.losePower()
	s.Start()
	if kept := r.revisionAt(s); kept < shown {
		r.fail(fmt.Errorf("%w: the store was at revision %d, and is at %d", errLost, shown, kept))
	}
	s.Kill()
	return r.err()
}
