//go:build e2e

// Package etcdrig runs real etcd members for a test, on loopback or on hosts whose network it can cut. It needs etcd on PATH.
package etcdrig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	// patience is generous, so that a loaded machine makes a test slow and not wrong.
	patience     = 2 * time.Minute
	logTailBytes = 3000
)

// Cluster is an etcd whose members are killed when its test ends.
type Cluster struct {
	Members []*Process
	// Endpoints are the members' client addresses, as HOST:PORT.
	Endpoints []string
	t         testing.TB
}

// Start starts a cluster with etcd's default limits, and waits until it has a quorum.
func Start(t testing.TB, members int) *Cluster {
	t.Helper()
	c := Launch(t, members, "http")
	c.AwaitQuorum()
	return c
}

// Launch starts members that serve clients by a scheme, with further flags, and does not wait.
func Launch(t testing.TB, members int, scheme string, flags ...string) *Cluster {
	t.Helper()
	var placed []member
	for pair := range slices.Chunk(FreeAddresses(t, 2*members), 2) {
		placed = append(placed, member{client: pair[0], peer: pair[1]})
	}
	return launch(t, placed, scheme, flags...)
}

// member says where one runs. enter, if any, starts its command.
type member struct {
	enter        []string
	client, peer string
}

func launch(t testing.TB, members []member, scheme string, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	var peers []string
	for i, m := range members {
		peers = append(peers, fmt.Sprintf("etcd%d=http://%s", i, m.peer))
	}
	for i, m := range members {
		name, peer, _ := strings.Cut(peers[i], "=")
		command := slices.Concat(m.enter, []string{
			"etcd", "--name=" + name, "--data-dir=" + filepath.Join(t.TempDir(), name), "--logger=zap", "--log-level=warn",
			"--listen-client-urls=" + scheme + "://" + m.client, "--advertise-client-urls=" + scheme + "://" + m.client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=" + strings.Join(peers, ","),
		}, flags)
		c.Members, c.Endpoints = append(c.Members, Run(t, name, command[0], command[1:]...)), append(c.Endpoints, m.client)
	}
	return c
}

// Flag returns the endpoints as --etcd takes them.
func (c *Cluster) Flag() string { return strings.Join(c.Endpoints, ",") }

// Client returns a client without TLS, which is closed when the test ends.
func (c *Cluster) Client() *clientv3.Client {
	c.t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: c.Endpoints, Logger: zap.NewNop()})
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// AwaitQuorum returns once the cluster answers a linearizable read.
func (c *Cluster) AwaitQuorum() {
	c.t.Helper()
	Eventually(c.t, "etcd's quorum", func(ctx context.Context) error {
		// A new client has no back-off to sit out.
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		_, err := c.Client().Get(ctx, "quorum")
		return err
	})
}

// AwaitWrite returns once the cluster has taken a write, which changes nothing, or ctx has ended.
func (c *Cluster) AwaitWrite(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		client, err := clientv3.New(clientv3.Config{Endpoints: c.Endpoints, Logger: zap.NewNop()})
		if err != nil {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		_, err = client.Delete(attempt, "absent")
		cancel()
		_ = client.Close() // It reports its own cancellation.
		if err == nil {
			return
		}
	}
}

// Eventually polls until check returns nil, and fails the test if it never does.
func Eventually(t testing.TB, what string, check func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), patience/4)
		err := check(ctx)
		if cancel(); err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// handedOut has every address that FreeAddresses has returned. The kernel offers a port again while its owner is starting or down.
var handedOut sync.Map

// FreeAddresses returns loopback addresses that nothing listens on, and never the same one twice.
// Their host is not 127.0.0.1, so no outgoing connection takes a port while its owner is down.
func FreeAddresses(t testing.TB, n int) (addresses []string) {
	t.Helper()
	pid := os.Getpid()
	for len(addresses) < n {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.77.%d.%d:0", pid>>7&255, 1+pid&127))
		if err != nil {
			t.Fatal(err)
		}
		address := listener.Addr().String()
		_ = listener.Close() // It has accepted nothing.
		if _, taken := handedOut.LoadOrStore(address, true); !taken {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Process is a program that is killed when its test ends.
type Process struct {
	t    testing.TB
	argv []string
	log  string
	cmd  *exec.Cmd
	done chan struct{}
}

// Run starts a program. If the test fails, it shows the end of what the program printed.
func Run(t testing.TB, name, program string, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, argv: append([]string{program}, args...), log: filepath.Join(t.TempDir(), name+".log")}
	p.Start()
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			text := p.Log()
			t.Logf("end of the log of %s:\n%s", name, text[max(0, len(text)-logTailBytes):])
		}
	})
	return p
}

// Start runs a program again that has ended.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer log.Close()
	cmd, done := exec.Command(p.argv[0], p.argv[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.cmd, p.done = cmd, done
	go func() {
		defer close(done)
		_ = cmd.Wait() // Wait reports the exit status.
	}()
}

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the program without warning.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Wait returns the exit status, once the program has ended.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s did not end", p.argv[0])
	}
	return p.cmd.ProcessState.ExitCode()
}

// Log returns everything that the program has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
