//go:build e2e

package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	viewEnv = "TOPOPLACE_RIG_VIEW"
	// patience is generous, so that a loaded machine makes a test slow and not wrong.
	patience     = 2 * time.Minute
	logTailBytes = 2000
)

// crashed is set once a program has ended by itself, after which waiting is pointless.
var crashed atomic.Bool

// view is the surroundings in which a program runs.
type view struct {
	Mounts []mount
	Env    []string
	// User is also the group.
	User int
}

type mount struct {
	Source, Target string
	ReadOnly       bool
}

func (m mount) apply() error {
	if _, err := os.Stat(m.Target); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(m.Target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(m.Source, m.Target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("binding %s to %s: %w", m.Source, m.Target, err)
	}
	return setReadOnly(m.Target, m.ReadOnly)
}

// enterView runs in a new mount namespace. It sets up the view and becomes the program.
func enterView() error {
	var v view
	if err := json.Unmarshal([]byte(os.Getenv(viewEnv)), &v); err != nil {
		return err
	}
	for _, m := range v.Mounts {
		if err := m.apply(); err != nil {
			return err
		}
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(v.User), syscall.Setuid(v.User)); err != nil {
		return err
	}
	return syscall.Exec(os.Args[1], os.Args[1:], v.Env)
}

// Process is a running program. It is killed when its test ends, and the test
// fails if it ends earlier unasked.
type Process struct {
	t    testing.TB
	name string
	view view
	argv []string
	cmd  *exec.Cmd
	done chan struct{}
}

func start(t testing.TB, name string, v view, program string, args ...string) *Process {
	t.Helper()
	path, err := exec.LookPath(program)
	must(t, err)
	v.Env = append(v.Env, "PATH="+os.Getenv("PATH"))
	p := &Process{t: t, name: name, view: v, argv: append([]string{path}, args...)}
	p.Start()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			text := p.Log()
			t.Logf("end of the log of %s:\n%s", name, text[max(0, len(text)-logTailBytes):])
		}
	})
	return p
}

// Start runs a killed program again.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(p.t, err)
	defer log.Close()
	cmd, done := exec.Command("/proc/self/exe", p.argv...), make(chan struct{})
	cmd.Env = []string{viewEnv + "=" + toJSON(p.t, p.view)}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	must(p.t, cmd.Start())
	p.cmd, p.done = cmd, done
	go func() {
		defer close(done)
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			crashed.Store(true)
			p.t.Errorf("%s ended by itself: %v", p.name, err)
		}
	}()
}

// Kill ends the program without warning.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.done
}

// Log returns everything that the program has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *Process) logPath() string { return filepath.Join(logDir, p.name+".log") }

// Eventually polls until check returns nil, and fails the test if it never does.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if crashed.Load() || time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func toJSON[T any](t testing.TB, value T) string {
	t.Helper()
	data, err := json.Marshal(value)
	must(t, err)
	return string(data)
}
