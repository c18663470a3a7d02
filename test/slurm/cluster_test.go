//go:build e2e

package slurm_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/test/rig"
)

const (
	dir     = "/run/slurm-test"
	server  = "127.0.0.1:17410"
	hookLog = dir + "/hook.log"
	// Jobs belong to these two, who are not root.
	alice, bob = 1, 2
	// hardware is what slurmd's hwloc sees. It matches machine.
	hardware = "package:2 [numa] core:4 pu:2(indexes=0,8,2,10,4,12,6,14,1,9,3,11,5,13,7,15)"
)

var racks = map[string]string{"n1": "r1", "n2": "r1", "n3": "r_2.b", "n4": "r_2.b"}

// machine has two sockets of four cores and two GPUs. As on many servers, the kernel's
// numbers alternate between the sockets, and a core's second thread is eight further on.
func machine() *pb.Machine {
	h := fleettest.Hardware("2x cpu=8 threads=2 memory=16Gi gpu=2")
	for i := range h.CPUs {
		h.CPUs[i].Core, h.CPUs[i].Socket, h.CPUs[i].NUMA = i%8, i%2, i%2
	}
	for i := range h.Devices {
		h.Devices[i].Attributes = map[string]string{"model": "NVIDIA A100 #1, Count=9", "minor": fmt.Sprint(i), "index": fmt.Sprint(i)}
	}
	return convert.MachineProto(&h)
}

const slurmConf = `ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool-%n
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
MessageTimeout=60
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
TopologyPlugin=topology/tree
PrologSlurmctld=DIR/topoplace-hook
EpilogSlurmctld=DIR/topoplace-hook
Include nodes.conf
PartitionName=main Nodes=ALL Default=YES
PartitionName=small Nodes=n4
`

// cluster is munged, slurmctld, a slurmd for each of racks, and a topoplace server.
// Nothing runs "slurm sync" unless a test does, so that the hooks are seen alone.
type cluster struct {
	*client.Client
	server, slurmctld *rig.Process
	slurmd            map[string]*rig.Process
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, text string, mode os.FileMode) {
	t.Helper()
	must(t, os.WriteFile(dir+"/"+name, []byte(text), mode))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func startCluster(t *testing.T) *cluster {
	must(t, errors.Join(syscall.Sethostname([]byte("localhost")), os.MkdirAll(dir+"/jobs", 0o755), os.Chmod(dir+"/jobs", 0o777), os.Mkdir("/run/munge", 0o755)))
	t.Setenv("SLURM_CONF", dir+"/slurm.conf")
	t.Setenv("TOPOPLACE_SERVER", server)
	t.Cleanup(func() {
		if log, _ := os.ReadFile(hookLog); t.Failed() {
			t.Logf("the hooks' log:\n%s", log)
		}
	})
	write(t, "munge.key", rand.Text()+rand.Text(), 0o600)
	rig.StartProgram(t, "munged", nil, "munged", "--foreground", "--key-file", dir+"/munge.key", "--seed-file", dir+"/munge.seed")
	c := &cluster{slurmd: map[string]*rig.Process{}}
	c.startServer(t)
	configure(t)
	rig.Eventually(t, "munged", func() error { return attempt(0, "munge", "-n").err })

	c.slurmctld = rig.StartProgram(t, "slurmctld", []string{"SLURM_CONF=" + dir + "/slurm.conf"}, "slurmctld", "-D")
	for name := range racks {
		must(t, os.Mkdir(dir+"/spool-"+name, 0o755))
		c.slurmd[name] = startSlurmd(t, name, "slurm.conf")
	}
	c.awaitIdle(t)
	return c
}

// restartController adds to slurm.conf and starts an idle cluster's slurmctld afresh. A killed
// one may not have saved its last jobs, so the state is dropped and the ids start further on.
func (c *cluster) restartController(t *testing.T, firstJob int, more string) {
	c.slurmctld.Kill()
	must(t, os.RemoveAll(dir+"/state"))
	write(t, "slurm.conf", fmt.Sprintf("%sFirstJobId=%d\n%s", strings.ReplaceAll(slurmConf, "DIR", dir), firstJob, more), 0o644)
	c.slurmctld.Start()
	c.awaitIdle(t)
}

func startSlurmd(t *testing.T, name, conf string) *rig.Process {
	return rig.StartProgram(t, "slurmd-"+name, []string{"SLURM_CONF=" + dir + "/" + conf, "HWLOC_SYNTHETIC=" + hardware}, "slurmd", "-D", "-N", name)
}

func (c *cluster) startServer(t *testing.T) {
	c.server = rig.StartProgram(t, "topoplace", nil, "topoplace", "serve", "--data", dir+"/data", "--grpc-addr", server, "--http-addr", "127.0.0.1:0")
	var err error
	c.Client, err = client.Dial(client.Options{Server: server})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	c.awaitServer(t)
	for name, rack := range racks {
		c.report(t, name, rack, machine())
	}
	// It is in the fleet but cannot be in Slurm, so no job may be sent there.
	c.report(t, "a[1-2] State=DOWN", "r1", machine())
}

func (c *cluster) report(t *testing.T, name, rack string, m *pb.Machine) {
	_, err := c.ReportNode(t.Context(), &pb.ReportNodeRequest{
		Name: name, Machine: m, Labels: map[string]string{"rack": rack, "zone": "z1"},
		// slurmd measures the real machine's memory, and drains a node that claims more.
		SystemReserve: &pb.SystemReserve{Memory: "31Gi"},
	})
	must(t, err)
}

func (c *cluster) awaitServer(t *testing.T) {
	rig.Eventually(t, "the server", func() error {
		_, err := c.GetStatus(t.Context(), &pb.GetStatusRequest{})
		return err
	})
}

// writeNodes takes what "slurm config" writes, and adds only where each slurmd listens.
func writeNodes(t *testing.T) {
	t.Log(run(t, 0, "topoplace", "slurm", "config", "--dir", dir, "--device-dir", dir, "--features", "rack"))
	nodes := regexp.MustCompile(`(?m)^NodeName=n(\d).*$`).ReplaceAllString(read(t, dir+"/nodes.conf"), "$0 NodeAddr=127.0.0.1 Port=1700$1")
	write(t, "nodes.conf", nodes, 0o644)
}

func configure(t *testing.T) {
	for i := range 4 {
		must(t, os.Symlink(os.DevNull, fmt.Sprint(dir, "/nvidia", i))) // With a plain file, jobs are not told of their GPUs.
	}
	writeNodes(t)
	write(t, "slurm.conf", strings.ReplaceAll(slurmConf, "DIR", dir), 0o644)
	write(t, "topoplace-hook", read(t, "../../deploy/slurm/topoplace-hook"), 0o755)
	setHookSettings(t, "")
	// A job lasts until it is cancelled, or its file appears.
	write(t, "job.sh", "#!/bin/sh\necho \"$CUDA_VISIBLE_DEVICES\" >$SLURM_JOB_ID.new && mv $SLURM_JOB_ID.new $SLURM_JOB_ID.gpus\n"+
		"until [ -e $SLURM_JOB_ID.end ]; do sleep 0.2; done\n", 0o755)
}

func setHookSettings(t *testing.T, more string) {
	write(t, "topoplace.env", read(t, "../../deploy/slurm/topoplace.env")+fmt.Sprintf(
		"TOPOPLACE_SERVER=%s\nPATH=%q\nSLURM_CONF=%s/slurm.conf\nTOPOPLACE_HOOK_LOG=%s\nTOPOPLACE_HOOK_TIMEOUT=120\n%s\n",
		server, os.Getenv("PATH"), dir, hookLog, more), 0o644)
}

type outcome struct {
	stdout, stderr string
	status         int
	err            error
}

func attempt(user uint32, program string, args ...string) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir+"/jobs", &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s", program, args, err, stderr.String())
	}
	return outcome{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode(), err}
}

func run(t *testing.T, user uint32, program string, args ...string) string {
	t.Helper()
	o := attempt(user, program, args...)
	must(t, o.err)
	return o.stdout
}

func submitArgs(flags string, options ...string) []string {
	return append(append(strings.Fields("slurm submit "+flags+" -- --parsable"), options...), dir+"/job.sh")
}

// submit returns the id of a job that alice submits through topoplace.
func submit(t *testing.T, flags string, options ...string) string {
	t.Helper()
	return run(t, alice, "topoplace", submitArgs(flags, options...)...)
}

// sbatch returns the id of a job that bob submits to Slurm alone.
func sbatch(t *testing.T, options ...string) string {
	t.Helper()
	return run(t, bob, "sbatch", append(append([]string{"--parsable", "--mem=64"}, options...), dir+"/job.sh")...)
}

func syncOnce(t *testing.T) {
	t.Helper()
	run(t, 0, "topoplace", "slurm", "sync", "--once")
}

func field(t *testing.T, id, name string) string {
	t.Helper()
	return run(t, 0, "squeue", "--noheader", "--states=all", "--jobs="+id, "--Format="+name+":")
}

func awaitField(t *testing.T, id, name, want string) {
	t.Helper()
	rig.Eventually(t, name+" of job "+id, func() error { return expect(field(t, id, name), want) })
}

func expect[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %#v, want %#v", got, want)
	}
	return nil
}

// awaitStart returns the GPUs that the job itself was shown. By then its prolog is over.
func awaitStart(t *testing.T, id string) string {
	t.Helper()
	path := dir + "/jobs/" + id + ".gpus"
	rig.Eventually(t, "job "+id+" to start", func() error {
		_, err := os.Stat(path)
		return err
	})
	return strings.TrimSpace(read(t, path))
}

func finish(t *testing.T, ids ...string) {
	for _, id := range ids {
		write(t, "jobs/"+id+".end", "", 0o644)
	}
}

// awaitIdle also shows that no node is drained.
func (c *cluster) awaitIdle(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "idle nodes", func() error {
		o := attempt(0, "sinfo", "--noheader", "--partition=main", "--format=%N %T %E")
		return errors.Join(o.err, expect(o.stdout, "n[1-4] idle none"))
	})
}

func (c *cluster) live(t *testing.T, selector string) []*pb.Reservation {
	t.Helper()
	list, err := c.AllReservations(t.Context(), &pb.ListReservationsRequest{LabelSelector: selector})
	must(t, err)
	return list.GetReservations()
}

func (c *cluster) only(t *testing.T, selector string) *pb.Reservation {
	t.Helper()
	found := c.live(t, selector)
	if len(found) != 1 {
		t.Fatalf("%d reservations match %q, want 1: %v", len(found), selector, found)
	}
	return found[0]
}

func (c *cluster) record(t *testing.T, id string) *pb.Reservation {
	t.Helper()
	return c.only(t, "slurm/job="+id)
}

func (c *cluster) awaitLive(t *testing.T, count int) {
	t.Helper()
	rig.Eventually(t, "the number of reservations", func() error { return expect(len(c.live(t, "")), count) })
}

// expire makes a hold run out, as it would if nothing renewed it.
func (c *cluster) expire(t *testing.T, hold *pb.Reservation) {
	t.Helper()
	_, err := c.Renew(t.Context(), &pb.RenewRequest{Namespace: hold.GetNamespace(), Name: hold.GetName(), Ttl: durationpb.New(time.Millisecond)})
	must(t, err)
	c.awaitLive(t, 0)
}

// places spells members as "n1 0,8 gpu0; n2 ...".
func places(r *pb.Reservation) string {
	return strings.Join(convert.Map(r.GetMembers(), func(m *pb.Member) string {
		return strings.Join(append([]string{m.GetNode(), m.GetCpus()}, convert.Map(m.GetContainers()[0].GetDevices(), (*pb.DeviceGrant).GetId)...), " ")
	}), "; ")
}
