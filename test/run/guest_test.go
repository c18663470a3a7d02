//go:build e2e && linux

package run_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/client"
)

const (
	address = "127.0.0.1:17410"
	// The agent is a third user, as under its systemd unit.
	root, user, agentUser = 0, 1000, 999
)

var nodeOfCPUs = map[string]int{"0-1": 0, "2-3": 1}

func testInGuest(t *testing.T) {
	boot(t)
	server := startServer(t)
	agent := topoplace(agentUser, "agent", "--interval", "1s", "--use-window", "3s")
	agent.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_KILL}
	background(t, agent)
	api, err := client.Dial(client.Options{Server: address})
	must(t, err)
	reservations := func(want int) func() bool {
		return func() bool {
			list, err := api.ListReservations(t.Context(), &pb.ListReservationsRequest{})
			return err == nil && len(list.GetReservations()) == want
		}
	}
	socket := []string{"--wait", "--cpu", "2", "--memory", "64Mi", "--alignment", "single-numa-node"}
	eventually(t, "the node is reported", func() bool {
		_, err := api.GetNode(t.Context(), &pb.GetNodeRequest{Name: "guest"})
		return err == nil
	})

	t.Run("users who are not root get a socket each, and outlive wrapper and server", func(t *testing.T) {
		first, second := start(t, user, "wait", socket...), start(t, user, "wait", socket...)
		for _, c := range []*command{first, second} {
			c.look(t)
			c.checkPinned(t, user, "enforced by affinity", "enforced by memory policy", "64Mi, not limited")
		}
		if first.CPUs == second.CPUs {
			t.Errorf("both run on CPUs %s", first.CPUs)
		}
		must(t, first.Process.Kill())
		must(t, server.Process.Kill())
		_, _ = first.Wait(), server.Wait()
		server = startServer(t)
		eventually(t, "the server is back", reservations(2))
		time.Sleep(4 * time.Second) // Several of the agent's rounds.
		if !reservations(2)() || allowedCPUs(strconv.Itoa(first.PID)) != first.CPUs {
			t.Fatal("the orphan or its reservation is gone")
		}
		must(t, first.input.Close())
		eventually(t, "the agent releases the orphan's reservation", reservations(1))
		must(t, second.Process.Signal(unix.SIGTERM))
		if status := second.status(); status != 128+int(unix.SIGTERM) || !reservations(0)() {
			t.Errorf("after SIGTERM: status %d, or the reservation is still there", status)
		}
	})

	t.Run("root gets a cgroup, and a sharing command moves aside", func(t *testing.T) {
		sharing := start(t, user, "wait", "--wait", "--cpu", "100m", "--alignment", "none")
		sharing.look(t)
		c := start(t, root, "wait", socket...)
		c.look(t)
		c.checkPinned(t, root, "enforced by cgroup cpuset", "64Mi, limited by cgroup")
		dir := "/sys/fs/cgroup" + c.Cgroup
		if limit := lineWith(dir+"/memory.max", ""); c.Widened != c.CPUs || limit != strconv.Itoa(64<<20) {
			t.Errorf("it widened CPUs %s to %s, and its memory limit is %q", c.CPUs, c.Widened, limit)
		}
		eventually(t, "the sharing command has the other socket", func() bool {
			node, ok := nodeOfCPUs[allowedCPUs(strconv.Itoa(sharing.PID))]
			return ok && node != nodeOfCPUs[c.CPUs]
		})
		for _, c := range []*command{c, sharing} {
			must(t, c.input.Close())
			if status := c.status(); status != 0 {
				t.Errorf("status %d", status)
			}
		}
		if _, err := os.Stat(dir); err == nil || !reservations(0)() {
			t.Error("the cgroup or a reservation is left")
		}
	})

	t.Run("a fraction of a CPU is limited, and reserved memory is protected", func(t *testing.T) {
		c := start(t, root, "wait", "--wait", "--cpu", "750m", "--memory", "64Mi")
		c.look(t)
		dir := cgroup.Mount.Join(c.Cgroup)
		got := []string{dir.Read("cpu.weight"), dir.Read("cpu.max"), dir.Read("memory.min"), lineWith(fmt.Sprintf("/proc/%d/oom_score_adj", c.PID), "")}
		if want := "75|75000 100000|67108864|-997"; strings.Join(got, "|") != want || dir.Parent() != cgroup.Mount {
			t.Errorf("%s has %q, want %s", dir, got, want)
		}
		c.checkSaid(t, "750m, limited by cgroup")
		must(t, c.input.Close())
		c.status()
	})

	t.Run("another user's released command is stopped before its CPUs are used again", func(t *testing.T) {
		all := []string{"--wait", "--cpu", "4", "--name", "all"}
		for _, killWrapper := range []bool{false, true} {
			first := start(t, user, "wait", all...)
			first.look(t)
			if killWrapper {
				must(t, first.Process.Kill())
			}
			_, err := api.Release(t.Context(), &pb.ReleaseRequest{Name: "all"})
			must(t, err)
			second := start(t, user+1, "wait", all...)
			second.look(t)
			if state := lineWith(fmt.Sprintf("/proc/%d/status", first.PID), "State:"); state != "" && state[0] != 'Z' {
				t.Errorf("wrapper killed: %t; the first command is still in the state %s", killWrapper, state)
			}
			must(t, second.input.Close())
			_, _ = first.status(), second.status()
		}
	})

	t.Run("root stays inside a cgroup that has limits", func(t *testing.T) {
		const service = "/sys/fs/cgroup/service"
		must(t, os.Mkdir(service, 0o755))
		must(t, os.WriteFile(service+"/memory.max", []byte("1G"), 0))
		must(t, os.WriteFile(service+"/cgroup.procs", []byte("1"), 0))
		c := start(t, root, "wait", socket...)
		c.look(t)
		c.checkPinned(t, root, "would escape the limits of "+service)
		must(t, c.input.Close())
		if status := c.status(); status != 0 || c.Cgroup != "/service" {
			t.Errorf("status %d, in the cgroup %s", status, c.Cgroup)
		}
	})

	t.Run("a user with a delegated cgroup is held to the memory limit", func(t *testing.T) {
		const home = "/sys/fs/cgroup/user"
		must(t, os.MkdirAll(home+"/shell", 0o755))
		for _, name := range []string{"", "/cgroup.procs", "/cgroup.subtree_control"} {
			must(t, os.Chown(home+name, user, user))
		}
		must(t, os.WriteFile(home+"/shell/cgroup.procs", []byte("1"), 0))
		c := start(t, user, "greedy", socket...)
		must(t, c.input.Close())
		if status := c.status(); status != 128+int(unix.SIGKILL) {
			t.Errorf("status %d", status)
		}
		c.checkSaid(t, home+"/topoplace-", "for want of memory")
	})

	t.Run("a reclaimable hog gives way to a service", func(t *testing.T) {
		must(t, system.Write("cgroup.procs", "1"))
		// An emulated agent can miss three heartbeats, and the node is then refused until the next.
		eventually(t, "the first socket is reserved", func() bool {
			_, err := api.Reserve(t.Context(), &pb.ReserveRequest{
				Name: "socket", Workload: &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2"}}}},
				Assignments: []*pb.Assignment{{Node: "guest", Cpus: "0-1"}},
			})
			if err != nil {
				t.Log(err)
			}
			return err == nil
		})
		checkColocation(t, func(name, script string, mebibytes int) cgroup.Dir {
			// The hog can only borrow what the service has reserved.
			flags := map[string][]string{"service": {"--cpu", "1900m"}, "hog": {"--cpu", "500m", "--reclaimable"}}[name]
			wrapper := topoplace(root, slices.Concat([]string{"run", "--wait", "--memory", fmt.Sprint(mebibytes, "Mi")}, flags,
				[]string{"--", "sh", "-c", "cut -d: -f3 /proc/self/cgroup >/out/" + name + ".cgroup; " + script})...)
			// The wrapper joins the daemons only afterwards, since it would not start a command outside their cpuset.
			top, err := os.Open(string(cgroup.Mount))
			must(t, err)
			defer top.Close()
			wrapper.SysProcAttr.UseCgroupFD, wrapper.SysProcAttr.CgroupFD = true, int(top.Fd())
			background(t, wrapper)
			eventually(t, name+" runs", func() bool { return out.Has(name) })
			must(t, system.Write("cgroup.procs", strconv.Itoa(wrapper.Process.Pid)))
			return cgroup.Mount.Join(out.Read(name + ".cgroup"))
		}, func() { kill(t, server) })
	})
}

// system is the cgroup of the test and its daemons.
const system = cgroup.Mount + "/system"

func boot(t *testing.T) {
	// runc cannot pivot away from the kernel's first root, so the root becomes a mount on top of that.
	must(t, errors.Join(os.Mkdir("/next", 0o755), unix.Mount("/", "/next", "", unix.MS_BIND, ""), os.Chdir("/next")))
	must(t, errors.Join(unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")))
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}, {"tmpfs", "/tmp"}, {"tmpfs", "/var"}, {"tmpfs", string(out)}, {"cgroup2", "/sys/fs/cgroup"}} {
		must(t, os.MkdirAll(m[1], 0o755))
		must(t, unix.Mount(m[0], m[1], m[0], 0, ""))
	}
	for _, cpu := range []string{"cpu2", "cpu3"} {
		must(t, os.WriteFile("/sys/devices/system/cpu/"+cpu+"/online", []byte("1"), 0o644))
	}
	must(t, errors.Join(os.Chmod("/", 0o755), unix.Sethostname([]byte("guest")), exec.Command("busybox", "--install", "/bin").Run()))
	must(t, errors.Join(cgroup.Mount.Write("cgroup.subtree_control", "+cpuset"), os.Mkdir(string(system), 0o755), system.Write("cgroup.procs", "1")))
	raiseInterface(t, "lo", "127.0.0.1")
}

func raiseInterface(t *testing.T, name, ip string) {
	if output, err := exec.Command("ifconfig", name, ip, "up").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func topoplace(uid uint32, args ...string) *exec.Cmd {
	cmd := exec.Command("/topoplace", args...)
	cmd.Env = append(os.Environ(), "TOPOPLACE_SERVER="+address)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// startServer runs it as the agent's user, who is then an admin without authentication.
func startServer(t *testing.T) *exec.Cmd {
	return background(t, topoplace(agentUser, "serve", "--data", "/tmp/data", "--grpc-addr", address, "--http-addr", "127.0.0.1:0"))
}

// background starts a daemon, which ends with the guest.
func background(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	must(t, cmd.Start())
	return cmd
}

// command is a wrapper with a probe inside. Its pipes are the test's own, so that they outlast the wrapper.
type command struct {
	*exec.Cmd
	sight
	input, output, messages *os.File
}

func start(t *testing.T, uid uint32, mode string, flags ...string) *command {
	c := &command{Cmd: topoplace(uid, append(append([]string{"run"}, flags...), "--", "/init", "probe", mode)...)}
	stdin, input, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	output, stdout, err := os.Pipe()
	must(t, err)
	defer stdout.Close()
	c.messages, err = os.CreateTemp("/tmp", "")
	must(t, err)
	c.Stdin, c.Stdout, c.Stderr, c.input, c.output = stdin, stdout, c.messages, input, output
	must(t, c.Start())
	t.Cleanup(func() { t.Logf("%+v\n%s", c.sight, c.said()) })
	return c
}

func (c *command) look(t *testing.T) {
	must(t, c.output.SetReadDeadline(time.Now().Add(2*time.Minute)))
	must(t, json.NewDecoder(c.output).Decode(&c.sight))
}

func (c *command) said() string {
	raw, _ := os.ReadFile(c.messages.Name())
	return string(raw)
}

func (c *command) status() int {
	_ = c.Wait()
	return c.ProcessState.ExitCode()
}

func (c *command) checkPinned(t *testing.T, uid int, claims ...string) {
	node, ok := nodeOfCPUs[c.CPUs]
	if !ok || c.UID != uid {
		t.Errorf("user %d runs on CPUs %s, which are not one node's", c.UID, c.CPUs)
	}
	if !strings.HasPrefix(c.Pages, fmt.Sprintf("bind:%d ", node)) || !strings.Contains(c.Pages, fmt.Sprintf(" N%d=%d ", node, probePages)) {
		t.Errorf("its pages are not all bound to node %d: %s", node, c.Pages)
	}
	c.checkSaid(t, append(claims, c.CPUs+", exclusive", fmt.Sprintf("NUMA %d,", node))...)
}

func (c *command) checkSaid(t *testing.T, parts ...string) {
	for _, part := range parts {
		eventually(t, "the wrapper says "+part, func() bool { return strings.Contains(c.said(), part) })
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); !holds(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out until %s", what)
		}
	}
}
