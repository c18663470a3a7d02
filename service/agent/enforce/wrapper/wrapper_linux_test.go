package wrapper

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// rig is a real server with one node: one CPU that this process may use, and two GPUs of which the first is unhealthy.
type rig struct {
	*servertest.Server
	t   *testing.T
	cpu int32
}

func newRig(t *testing.T) *rig {
	r := &rig{Server: servertest.Start(t), t: t}
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(int(r.cpu)) {
		r.cpu++
	}
	r.report(job.Processes().BootID())
	return r
}

func (r *rig) report(boot string) {
	_, err := r.Client.ReportNode(r.t.Context(), &pb.ReportNodeRequest{Name: "n", BootId: boot, Machine: &pb.Machine{
		Cpus: []*pb.CPU{{Id: &r.cpu}}, NumaNodes: []*pb.NUMANode{{MemoryBytes: 1 << 30}},
		Devices: []*pb.Device{
			{Resource: "nvidia.com/gpu", Id: "b", PciAddress: "0000:02:00.0"},
			{Resource: "nvidia.com/gpu", Id: "a", PciAddress: "0000:01:00.0", Unhealthy: true},
		},
	}})
	must(r.t, err)
}

func (r *rig) live() []*pb.Reservation {
	list, err := r.Client.ListReservations(r.t.Context(), &pb.ListReservationsRequest{})
	must(r.t, err)
	return list.GetReservations()
}

// run is a shell script under a wrapper.
type run struct {
	input  *os.File
	output *bufio.Scanner
	said   chan string
	done   chan struct{}
	status int
	err    error
}

func (r *rig) start(script string, adjust ...func(*Command)) *run {
	stdin, input, err := os.Pipe()
	must(r.t, err)
	output, stdout, err := os.Pipe()
	must(r.t, err)
	must(r.t, output.SetReadDeadline(time.Now().Add(time.Minute)))
	s := &run{input: input, output: bufio.NewScanner(output), said: make(chan string, 16), done: make(chan struct{})}
	say := func(text string) { s.said <- text }
	c := &Command{
		Client: r.Client, Node: "n", NoCgroup: true, Args: []string{"sh", "-c", script}, Stdin: stdin, Stdout: stdout, Inform: say, Warn: say,
		Workload: &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "1"}}}},
	}
	for _, change := range adjust {
		change(c)
	}
	go func() {
		s.status, s.err = c.Run(r.t.Context())
		_, _ = stdin.Close(), stdout.Close()
		close(s.said)
		close(s.done)
	}()
	r.t.Cleanup(func() { _, _, _ = input.Close(), output.Close(), <-s.done })
	return s
}

func (s *run) line() string { s.output.Scan(); return s.output.Text() }

func (s *run) hears(t *testing.T, part string) {
	t.Helper()
	for text := range s.said {
		if strings.Contains(text, part) {
			return
		}
	}
	t.Errorf("the wrapper never said %q; it ended with %v", part, s.err)
}

func (s *run) ends(t *testing.T, status int) {
	t.Helper()
	if <-s.done; s.status != status || s.err != nil {
		t.Errorf("ended with %d, %v; want %d", s.status, s.err, status)
	}
}

func asking(resource, quantity string) func(*Command) {
	return func(c *Command) { c.Workload.Groups[0].Resources[resource] = quantity }
}

func waiting(c *Command) { c.Wait = true }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPinsAndPassesTheStatusOn(t *testing.T) {
	r := newRig(t)
	t.Setenv("CUDA_VISIBLE_DEVICES", "0")
	t.Setenv("HIP_VISIBLE_DEVICES", "0")
	const script = `echo $(grep Cpus_allowed_list /proc/self/status) "[$CUDA_VISIBLE_DEVICES]" ${HIP_VISIBLE_DEVICES-unset}; exit 42`
	for gpus, visible := range map[string]string{"0": "", "1": "1"} {
		s := r.start(script, asking("nvidia.com/gpu", gpus))
		if got, want := s.line(), fmt.Sprintf("Cpus_allowed_list: %d [%s] unset", r.cpu, visible); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		s.hears(t, "exclusive, enforced by affinity")
		if s.ends(t, 42); len(r.live()) > 0 {
			t.Error("not released")
		}
	}
}

func TestPassesSignalsOn(t *testing.T) {
	s := newRig(t).start("echo ready; read line")
	s.line()
	must(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	s.ends(t, 128+int(syscall.SIGUSR1))
}

func TestWaitsForRoom(t *testing.T) {
	r := newRig(t)
	named := func(c *Command) { c.Name = "job" }
	first := r.start("echo ready; read line", named)
	first.line()
	for name, s := range map[string]*run{
		"without waiting": r.start("true"),
		"too large":       r.start("true", waiting, asking("cpu", "2")),
	} {
		if <-s.done; client.ErrorReason(s.err) != pb.ErrorReason_NO_FIT {
			t.Errorf("%s: got %v", name, s.err)
		}
	}
	late := r.start("true", waiting, func(c *Command) { c.WaitTimeout = time.Millisecond })
	if <-late.done; !errors.As(late.err, new(*client.StillWaitingError)) {
		t.Errorf("out of time: got %v", late.err)
	}
	twin := r.start("true", named)
	if <-twin.done; twin.err == nil || len(r.live()) != 1 {
		t.Errorf("a second command under the same name: %v", twin.err)
	}
	second := r.start("exit 7", waiting)
	second.hears(t, "Waiting")
	must(t, first.input.Close())
	second.ends(t, 7)
}

func TestAnEvictedCommandIsStopped(t *testing.T) {
	r := newRig(t)
	low := r.start("trap '' TERM; echo ready; read line", func(c *Command) { c.stopGrace = time.Millisecond })
	low.line()
	urgent := r.start("read line", waiting, func(c *Command) { c.Preempt, c.Workload.Priority, c.TimeLimit = true, 1, 50*time.Millisecond })
	low.hears(t, "is preempted, so the command is stopped")
	low.ends(t, 128+int(syscall.SIGKILL))
	urgent.hears(t, "is overdue, so the command is stopped")
	urgent.ends(t, 128+int(syscall.SIGTERM))
}

func TestKeepsTheReservationForProcessesLeftBehind(t *testing.T) {
	r := newRig(t)
	s := r.start("exec 3<&0; env -i cat <&3 &")
	s.hears(t, "left processes behind")
	if s.ends(t, 0); len(r.live()) != 1 {
		t.Error("released too early")
	}
}

func TestOutlivesTheServer(t *testing.T) {
	r := newRig(t)
	s := r.start("echo ready; read line; echo alive; exit 9")
	s.line()
	r.Stop()
	must(t, s.input.Close())
	if got := s.line(); got != "alive" {
		t.Errorf("got %q", got)
	}
	s.hears(t, "left to the agent")
	s.ends(t, 9)
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	missing := r.start("", func(c *Command) { c.Args = []string{"/no/such/program"} })
	if <-missing.done; !errors.Is(missing.err, os.ErrNotExist) {
		t.Errorf("a missing program: %v", missing.err)
	}
	r.cpu = 8191
	r.report("")
	absent := r.start("true")
	if <-absent.done; !strings.Contains(fmt.Sprint(absent.err), "not all open") || len(r.live()) > 0 {
		t.Errorf("a CPU that is not there: %v, or it is still reserved", absent.err)
	}
	r.report("another")
	elsewhere := r.start("true")
	if <-elsewhere.done; !errors.Is(elsewhere.err, errOtherBoot) {
		t.Errorf("another machine's node: %v", elsewhere.err)
	}
}

func (r *rig) releaseAll() {
	for _, live := range r.live() {
		_, err := r.Client.Release(r.t.Context(), &pb.ReleaseRequest{Name: live.GetName()})
		must(r.t, err)
	}
}

func TestAReleasedCommandIsStoppedBeforeTheNextStarts(t *testing.T) {
	for name, tc := range map[string]struct {
		script string
		status int
	}{
		"it ends at SIGTERM":        {"echo $$; read line", 128 + int(syscall.SIGTERM)},
		"it ignores SIGTERM":        {"trap '' TERM; echo $$; read line", 128 + int(syscall.SIGKILL)},
		"only its child ignores it": {`exec 3<&0; setsid env -i sh -c 'trap "" TERM; echo $$; read line' <&3 & wait`, 128 + int(syscall.SIGTERM)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			named := func(c *Command) { c.Name, c.stopGrace = "job", time.Millisecond }
			first := r.start(tc.script, named)
			pid := first.line()
			r.releaseAll()
			second := r.start("grep -qs 'State:.[RSD]' /proc/"+pid+"/status || echo alone", named, waiting)
			if got := second.line(); got != "alone" {
				t.Errorf("the second command started beside process %s", pid)
			}
			first.hears(t, "the command is stopped")
			first.ends(t, tc.status)
			second.ends(t, 0)
		})
	}
}

func TestRefusesCPUsThatAnOrphanStillHas(t *testing.T) {
	r := newRig(t)
	first := r.start("exec 3<&0; cat <&3 &")
	first.ends(t, 0)
	r.releaseAll()
	second := r.start("true", func(c *Command) { c.stopGrace = time.Millisecond })
	<-second.done
	if _, busy := errors.AsType[*BusyError](second.err); !busy || len(r.live()) > 0 {
		t.Errorf("got %v, and %d live reservations", second.err, len(r.live()))
	}
	third := r.start("true", waiting)
	third.hears(t, "has lost its reservation")
	must(t, first.input.Close())
	third.ends(t, 0)
}
