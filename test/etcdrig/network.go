//go:build e2e

package etcdrig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

var (
	routing   atomic.Bool
	hostCount atomic.Int32
)

// BecomeRouter prepares for NewHosts. The process must have new mount and network namespaces, with which its hosts end.
func BecomeRouter() error {
	loopback, err := net.InterfaceByName("lo")
	if err != nil || loopback.Flags&net.FlagUp != 0 {
		return errors.Join(err, errors.New("the network namespace is not a new one"))
	}
	// ip keeps its namespaces under /run.
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return err
	}
	routing.Store(true)
	return errors.Join(ip("link set lo up"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600))
}

// ip runs lines of commands.
func ip(commands string, flags ...string) error {
	cmd := exec.Command("ip", append(flags, "-batch", "-")...)
	cmd.Stdin = strings.NewReader(commands + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w\n%s", commands, err, out)
	}
	return nil
}

// Host is a network namespace. All its packets to other hosts pass through the test's own.
type Host struct {
	Address string
	// Enter is the start of a command that runs there.
	Enter []string
}

// NewHosts returns hosts that reach each other and the test.
func NewHosts(t testing.TB, n int) (hosts []Host) {
	t.Helper()
	if !routing.Load() {
		t.Fatal("NewHosts needs BecomeRouter")
	}
	for range n {
		number := hostCount.Add(1)
		name, subnet := fmt.Sprint("host", number), fmt.Sprintf("198.18.%d", number)
		expand := strings.NewReplacer("NAME", name, "SUBNET", subnet).Replace
		err := errors.Join(
			ip(expand("netns add NAME\nlink add NAME type veth peer name eth0 netns NAME\naddress add SUBNET.1/24 dev NAME\nlink set NAME up")),
			ip(expand("link set lo up\naddress add SUBNET.2/24 dev eth0\nlink set eth0 up\nroute add default via SUBNET.1"), "-netns", name),
		)
		if err != nil {
			t.Fatal(err)
		}
		hosts = append(hosts, Host{Address: subnet + ".2", Enter: []string{"nsenter", "--net=/run/netns/" + name}})
	}
	return hosts
}

// Drop silently discards the packets from some hosts to others, until heal is called.
func Drop(t testing.TB, from, to []Host) (heal func()) {
	change := func(verb string) {
		var rules []string
		for _, a := range from {
			for _, b := range to {
				rules = append(rules, fmt.Sprintf("rule %s from %s to %s blackhole", verb, a.Address, b.Address))
			}
		}
		if err := ip(strings.Join(rules, "\n")); err != nil {
			t.Fatal(err)
		}
	}
	change("add")
	return func() { change("delete") }
}

// Partition is Drop in both directions.
func Partition(t testing.TB, a, b []Host) (heal func()) {
	there, back := Drop(t, a, b), Drop(t, b, a)
	return func() {
		there()
		back()
	}
}

// StartOn is Start with a member on each host.
func StartOn(t testing.TB, hosts []Host) *Cluster {
	t.Helper()
	var members []member
	for _, h := range hosts {
		members = append(members, member{h.Enter, h.Address + ":2379", h.Address + ":2380"})
	}
	c := launch(t, members, "http")
	c.AwaitQuorum()
	return c
}
