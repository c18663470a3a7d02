//go:build e2e

// Package slurm_test runs the real munged, slurmctld and slurmd with the
// configuration that topoplace wrote, and with its hook script.
package slurm_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m, "github.com/topoplace/topoplace/cmd/topoplace") }

func TestSlurm(t *testing.T) {
	c := startCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"configuration", c.testConfiguration},
		{"a gang", c.testGang},
		{"plain jobs", c.testPlainJobs},
		{"refusals", c.testRefusals},
		{"sbatch's options and variables", c.testOptions},
		{"a lost GPU", c.testLostGPU},
		{"waiting for room", c.testWaitingForRoom},
		{"waiting in the queue", c.testWaitingInQueue},
		{"a displaced hold", c.testDisplacedHold},
		{"requeue", c.testRequeue},
		{"array", c.testArray},
		{"another's comment", c.testBorrowedComment},
		{"outage", c.testOutage},
		{"failing hooks", c.testFailingHooks},
		{"gres.conf without a lost GPU", c.testGresWithoutLostGPU},
		{"suspension", c.testSuspension},
	} {
		// Each must leave nothing behind, in Slurm or in the ledger.
		if !t.Run(test.name, func(t *testing.T) { test.run(t); c.awaitIdle(t); c.awaitLive(t, 0) }) {
			t.Fatalf("the queue:\n%s", run(t, 0, "squeue", "--states=all", "--Format=JobID,State,Reason,RestartCnt,NodeList,Comment:"))
		}
	}
	t.Run("the kernel's numbers", c.testKernelNumbers)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Without config_overrides, idle nodes mean that each slurmd agrees with its line.
func (c *cluster) testConfiguration(t *testing.T) {
	contains(t, run(t, 0, "scontrol", "show", "node", "n3"), "Gres=gpu:nvidia_a100_1_count_9:4(S:0-1)", "AvailableFeatures=rack-r_5f2_2eb", "RealMemory=1024")
	contains(t, run(t, 0, "scontrol", "show", "topology"), "SwitchName=zone-z1.rack-r1 Level=0 LinkSpeed=1 Nodes=n1,n2", "Nodes=n3,n4")
}

func (c *cluster) testGang(t *testing.T) {
	// Both members would fit on one node, where Slurm would see one.
	id := submit(t, "-n vision --count 2 --within rack -l rack!=r1 --cpu 4 --memory 256Mi --gpu 1 --alignment single-numa-node --tasks-per-node 2", "--comment", "try 7")
	shown := awaitStart(t, id)
	r := c.only(t, "")
	must(t, errors.Join(
		expect(r.GetState()+" "+r.GetNamespace()+" "+r.GetLabels()["slurm/job"], "active vision "+id),
		expect(places(r), "n3 0,2,8,10 gpu0; n4 0,2,8,10 gpu0"), expect(shown, "0"),
		expect(r.GetMembers()[0].GetOrigin()+" "+r.GetMembers()[0].GetAlignment(), "observed single-numa-node"),
		expect(field(t, id, "NumTasks"), "4"), expect(field(t, id, "Comment"), "topoplace=vision/"+r.GetName()+" try 7"),
	))
	finish(t, id)
}

func (c *cluster) testPlainJobs(t *testing.T) {
	half := []string{"--nodelist=n1", "--cpus-per-task=8", "--gres=gpu:2", "--gres-flags=enforce-binding"}
	first := sbatch(t, half...)
	must(t, expect(awaitStart(t, first), "0,1"))
	forgery := "x\n   JOB_GRES=\n     Nodes=n2 CPU_IDs=0 Mem=1 GRES=\n"
	second := sbatch(t, append(half, "--job-name="+forgery, "--comment="+forgery)...)
	must(t, expect(awaitStart(t, second), "2,3"))
	contains(t, run(t, 0, "scontrol", "--details", "show", "job", second), "CPU_IDs=8-15")
	must(t, errors.Join(
		expect(places(c.record(t, first)), "n1 0,2,4,6,8,10,12,14 gpu0 gpu1"),
		expect(places(c.record(t, second)), "n1 1,3,5,7,9,11,13,15 gpu2 gpu3"),
		expect(c.record(t, second).GetName(), "lab-"+second),
	))
	n, err := c.GetNode(t.Context(), &pb.GetNodeRequest{Name: "n1"})
	must(t, errors.Join(err, expect(n.GetFree()["memory"], "896Mi")))

	uneven := sbatch(t, "--nodelist=n2,n3", "--ntasks=20")
	awaitStart(t, uneven)
	contains(t, run(t, 0, "scontrol", "--details", "show", "job", uneven), "Nodes=n3 CPU_IDs=0-1,8-9")
	must(t, expect(places(c.record(t, uneven)), "n2 0-15; n3 0-1,8-9"))
	finish(t, first, uneven)
	run(t, bob, "scancel", second)
}

func (c *cluster) testRefusals(t *testing.T) {
	for _, tc := range []struct {
		flags, option, says string
		status              int
	}{
		{"--cpu 18 --memory 64Mi", "--quiet", "does not fit", 3},
		{"--cpu 2 --memory 64Mi --count 5", "--quiet", "does not fit", 3},
		{"--cpu 2 --memory 64Mi --count 2", "-psmall", "does not fit", 3},
		{"--cpu 18 --memory 64Mi --wait-timeout 1ms", "--quiet", "does not fit", 3},
		{"--cpu 2 --memory 64Mi", "-pnone", `partition "none"`, 1},
		{"--cpu 2 --memory 64Mi", "--array=1-3", "plain sbatch", 2},
		{"--cpu 2 --memory 64Mi", "-wn1", "--nodelist", 2},
		{"--cpu 2 --memory 64Mi", "--hint=nomultithread", "--hint", 2},
		{"--cpu 2 --memory 64Mi", "--no-such-flag", "unrecognized option", 255},
		{"--cpu 2 --memory 64Mi", "--constraint=absent", "Invalid feature", 1},
		{"--cpu 2 --memory 64Mi", "--test-only", "to start at", 0},
	} {
		o := attempt(alice, "topoplace", submitArgs(tc.flags, tc.option)...)
		contains(t, o.stderr, tc.says)
		must(t, errors.Join(expect(o.status, tc.status), expect(len(c.live(t, "")), 0)))
	}
	contains(t, attempt(alice, "topoplace", "slurm", "sync").stderr, "must run as SlurmUser or root")
}

func (c *cluster) testOptions(t *testing.T) {
	// topoplace has no list that says which of these take a value.
	id := submit(t, "--cpu 2 --memory 64Mi -l rack!=r1", "--job-name", "--requeue", "--time", "5", "--no-requeue")
	awaitStart(t, id)
	must(t, errors.Join(expect(field(t, id, "Name"), "--requeue"), expect(places(c.only(t, "")), "n3 0,8")))
	finish(t, id)
	c.awaitLive(t, 0)

	args := strings.Join(submitArgs("--cpu 2 --memory 64Mi"), " ")
	for _, variable := range []string{"SBATCH_EXCLUSIVE=exclusive", "SBATCH_GPUS_PER_TASK=1", "SBATCH_THREADS_PER_CORE=1"} {
		// Plain sbatch shows that the variable does change the size.
		id := run(t, bob, "env", variable, "sbatch", "--parsable", "--mem=64", "--ntasks=1", "--cpus-per-task=2", "--nodelist=n1", dir+"/job.sh")
		awaitStart(t, id)
		if places(c.record(t, id)) == "n1 0,8" {
			t.Errorf("%s has no effect", variable)
		}
		finish(t, id)
		c.awaitLive(t, 0)
		o := attempt(alice, "sh", "-c", variable+" topoplace "+args)
		contains(t, o.stderr, "the variable "+strings.Split(variable, "=")[0])
		must(t, expect(o.status, 2))
	}

	// What the reservation overrides does no harm, in the environment or in a script on standard input.
	id = run(t, alice, "sh", "-c", "sed '1a #SBATCH --cpus-per-task=8' "+dir+"/job.sh | SBATCH_MEM_PER_CPU=100 topoplace "+strings.TrimSuffix(args, dir+"/job.sh"))
	awaitStart(t, id)
	must(t, errors.Join(expect(field(t, id, "NumCPUs"), "2"), expect(field(t, id, "MinMemory"), "64M")))
	finish(t, id)
}

// loseGPU reports a node as its agent would after GPU 1 has stopped answering.
func (c *cluster) loseGPU(t *testing.T, node string) {
	m := machine()
	m.Devices[1].Unhealthy = true
	delete(m.Devices[1].Attributes, "index")
	m.Devices[2].Attributes["index"], m.Devices[3].Attributes["index"] = "1", "2"
	c.report(t, node, racks[node], m)
}

func (c *cluster) testLostGPU(t *testing.T) {
	c.loseGPU(t, "n1")
	defer c.report(t, "n1", racks["n1"], machine())
	// Slurm still has all four, and gives out the lost one too.
	var ids []string
	for range 4 {
		id := sbatch(t, "--nodelist=n1", "--gres=gpu:1")
		shown := awaitStart(t, id)
		contains(t, places(c.record(t, id)), " gpu"+shown)
		must(t, expect(c.record(t, id).GetDegraded(), shown == "1"))
		ids = append(ids, id)
	}
	finish(t, ids...)
}

// testGresWithoutLostGPU restarts Slurm on a configuration that was written after the loss.
func (c *cluster) testGresWithoutLostGPU(t *testing.T) {
	setHookSettings(t, "")
	c.loseGPU(t, "n2")
	writeNodes(t)
	c.slurmd["n2"].Kill()
	c.slurmd["n2"].Start()
	c.restartController(t, 1000, "")
	contains(t, run(t, 0, "scontrol", "show", "node", "n2"), "count_9:3(S:0-1)")
	id := sbatch(t, "--nodelist=n2", "--gres=gpu:3")
	awaitStart(t, id)
	contains(t, run(t, 0, "scontrol", "--details", "show", "job", id), "(IDX:0-2)")
	contains(t, places(c.record(t, id)), " gpu0 gpu2 gpu3")
	finish(t, id)
}

// testSuspension comes late, since gang scheduling lets the jobs of different partitions share cores.
func (c *cluster) testSuspension(t *testing.T) {
	c.restartController(t, 2000, "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\nPartitionName=urgent Nodes=n2 PriorityTier=2\n")
	victim := submit(t, "--cpu 16 --memory 64Mi --gpu 1 -l rack=r1", "--exclude=n1")
	awaitStart(t, victim)
	preemptor := sbatch(t, "--partition=urgent", "--cpus-per-task=16")
	awaitStart(t, preemptor)
	must(t, errors.Join(
		expect(field(t, victim, "State"), "SUSPENDED"),
		expect(places(c.record(t, victim)), "n2  gpu0"), expect(places(c.record(t, preemptor)), "n2 0-15"),
	))
	for _, id := range []string{victim, preemptor} {
		history, err := c.GetReservationHistory(t.Context(), &pb.GetReservationHistoryRequest{Name: c.record(t, id).GetName()})
		must(t, err)
		for _, event := range history.GetEvents() {
			must(t, expect(event.GetReservation().GetDegraded(), false))
		}
	}
	finish(t, preemptor)
	awaitField(t, victim, "State", "RUNNING")
	syncOnce(t)
	must(t, expect(places(c.only(t, "")), "n2 0-15 gpu0"))

	// A job that is requeued while it is suspended needs its CPUs again.
	run(t, 0, "scontrol", "suspend", victim)
	syncOnce(t)
	must(t, expect(places(c.only(t, "")), "n2  gpu0"))
	run(t, 0, "scontrol", "requeuehold", victim)
	rig.Eventually(t, "a hold", func() error { return expect(c.only(t, "").GetState()+" "+places(c.only(t, "")), "held n2 0-15 gpu0") })
	run(t, alice, "scancel", victim)
	c.awaitIdle(t) // Until its epilog is over, Slurm may still requeue it, so its hold is kept.
	syncOnce(t)
}

func (c *cluster) testWaitingForRoom(t *testing.T) {
	full := sbatch(t, "--nodelist=n4", "--cpus-per-task=16")
	awaitStart(t, full)
	write(t, "jobs/waiter.log", "", 0o666)
	must(t, os.Chown(dir+"/jobs/waiter.log", alice, alice))
	waiter := make(chan outcome, 1)
	go func() {
		args := submitArgs("--wait --cpu 2 --memory 64Mi", "--partition", "small")
		waiter <- attempt(alice, "sh", "-c", "topoplace "+strings.Join(args, " ")+" 2>waiter.log")
	}()
	rig.Eventually(t, "a refusal", func() error { return expect(strings.HasPrefix(read(t, dir+"/jobs/waiter.log"), "Waiting: "), true) })
	finish(t, full)
	o := <-waiter
	must(t, o.err)
	awaitStart(t, o.stdout)
	must(t, expect(places(c.record(t, o.stdout)), "n4 0,8"))
	finish(t, o.stdout)
}

func (c *cluster) testWaitingInQueue(t *testing.T) {
	id := submit(t, "--cpu 16 --memory 64Mi", "--hold", "--partition=small")
	hold := c.only(t, "")
	syncOnce(t)
	if renewed := c.only(t, ""); !renewed.GetExpireTime().AsTime().After(hold.GetExpireTime().AsTime()) || renewed.GetUid() != hold.GetUid() {
		t.Fatalf("the hold was not renewed: %v", renewed)
	}

	c.expire(t, hold)
	run(t, 0, "topoplace", "reserve", "other", "--cpu", "2", "--nodes", "n4")
	syncOnce(t)
	comment := "topoplace=default/" + hold.GetName()
	must(t, expect(field(t, id, "Comment"), comment+" [no place held]"))

	rig.StartProgram(t, "sync", os.Environ(), "topoplace", "slurm", "sync", "--interval", "200ms")
	run(t, 0, "topoplace", "release", "other")
	awaitField(t, id, "Comment", comment)
	must(t, expect(places(c.only(t, "")), "n4 0-15"))

	// The hold leaves a drained node by itself, and comes back afterwards.
	run(t, 0, "topoplace", "drain", "n4", "--timeout", "30s")
	awaitField(t, id, "Comment", comment+" [no place held]")
	run(t, 0, "topoplace", "uncordon", "n4")
	awaitField(t, id, "Comment", comment)
	run(t, alice, "scancel", id)
}

func (c *cluster) testDisplacedHold(t *testing.T) {
	id := submit(t, "--cpu 8 --memory 64Mi --gpu 2", "--hold", "--partition=small")
	even, odd := "n4 0,2,4,6,8,10,12,14 gpu0 gpu1", "n4 1,3,5,7,9,11,13,15 gpu2 gpu3"
	must(t, expect(places(c.only(t, "")), even))
	plain := sbatch(t, "--nodelist=n4", "--cpus-per-task=8", "--gres=gpu:2")
	awaitStart(t, plain)
	hold := c.only(t, "!slurm/job")
	must(t, errors.Join(expect(places(c.record(t, plain)), even), expect(places(hold), odd), expect(hold.GetDegraded(), false)))

	// With no room left to move to, the job is told, and waits for its node.
	rest := sbatch(t, "--nodelist=n4", "--cpus-per-task=8")
	awaitStart(t, rest)
	run(t, alice, "scontrol", "release", id)
	syncOnce(t)
	contains(t, field(t, id, "Comment"), "[no place held]")
	finish(t, rest)
	awaitStart(t, id)
	must(t, expect(field(t, id, "Comment"), "topoplace=default/"+hold.GetName()))
	must(t, errors.Join(expect(places(c.record(t, id)), odd), expect(c.record(t, id).GetName(), hold.GetName())))
	finish(t, id, plain)
}

func (c *cluster) testRequeue(t *testing.T) {
	submitted, plain := submit(t, "--count 2 --cpu 2 --memory 64Mi -l rack=r1"), sbatch(t, "--nodelist=n3")
	awaitStart(t, submitted)
	awaitStart(t, plain)
	before := c.record(t, submitted)
	must(t, os.Remove(dir+"/jobs/"+submitted+".gpus"))
	run(t, 0, "scontrol", "requeuehold", submitted+","+plain)
	c.awaitIdle(t)
	c.awaitLive(t, 1)
	rig.Eventually(t, "a hold", func() error { return expect(c.only(t, "").GetState(), "held") })
	must(t, expect(c.only(t, "").GetName(), before.GetName()))

	// Slurm would otherwise wait two minutes. slurmd refuses a restart within the same second.
	run(t, 0, "scontrol", "update", "JobId="+submitted, "StartTime=now+2")
	run(t, 0, "scontrol", "release", submitted)
	awaitStart(t, submitted)
	after := c.only(t, "")
	must(t, errors.Join(expect(after.GetState(), "active"), expect(after.GetName(), before.GetName()), expect(places(after), places(before))))
	run(t, 0, "scancel", submitted, plain)
}

func (c *cluster) testArray(t *testing.T) {
	id := sbatch(t, "--array=1-4", "--nodelist=n1", "--cpus-per-task=8")
	c.awaitLive(t, 2)
	running := func() []string {
		return strings.Fields(run(t, 0, "squeue", "--noheader", "--states=running", "--format=%A"))
	}
	// A task has its record before its prolog ends, and until then Slurm shows it as configuring.
	rig.Eventually(t, "the first tasks", func() error { return expect(len(running()), 2) })
	finish(t, running()...)
	// The last task has the array's own id.
	awaitStart(t, id)
	rig.Eventually(t, "the other tasks", func() error {
		return errors.Join(expect(len(c.live(t, "slurm/job in ("+strings.Join(running(), ",")+",0)")), 2), expect(len(c.live(t, "")), 2))
	})
	both := c.live(t, "")
	if places(both[0]) == places(both[1]) {
		t.Errorf("two tasks are both at %s", places(both[0]))
	}
	run(t, bob, "scancel", id)
}

func (c *cluster) testBorrowedComment(t *testing.T) {
	id := submit(t, "--cpu 2 --memory 64Mi", "--hold", "--partition=small")
	hold := c.only(t, "")
	borrower := sbatch(t, "--nodelist=n1", "--comment="+field(t, id, "Comment"))
	awaitStart(t, borrower)
	must(t, expect(c.record(t, borrower).GetName(), "lab-"+borrower))
	finish(t, borrower)
	c.awaitLive(t, 1)
	syncOnce(t)
	must(t, expect(c.only(t, "").GetUid(), hold.GetUid()))
	run(t, alice, "scancel", id)
	syncOnce(t)
	must(t, expect(len(c.live(t, "")), 0))
}

func (c *cluster) testOutage(t *testing.T) {
	ending, starting := sbatch(t, "--nodelist=n1"), submit(t, "--cpu 2 --memory 64Mi", "--hold", "--partition=small")
	awaitStart(t, ending)
	c.server.Kill()
	finish(t, ending)
	run(t, alice, "scontrol", "release", starting)
	plain := sbatch(t, "--nodelist=n2")
	awaitStart(t, starting)
	awaitStart(t, plain)
	rig.Eventually(t, "the epilog", func() error {
		return expect(strings.Contains(read(t, hookLog), "job "+ending+" ended with status 5"), true)
	})
	must(t, expect(attempt(alice, "topoplace", submitArgs("--cpu 2 --memory 64Mi")...).status, 5))

	c.server.Start()
	c.awaitServer(t)
	c.record(t, ending)
	syncOnce(t)
	must(t, errors.Join(expect(len(c.live(t, "")), 2), expect(places(c.record(t, starting)), "n4 0,8"), expect(places(c.record(t, plain)), "n2 0,8")))
	finish(t, starting, plain)
}

func (c *cluster) testFailingHooks(t *testing.T) {
	write(t, "topoplace", "#!/bin/sh\nexec sleep 600\n", 0o755)
	for _, broken := range []string{"if (", "PATH=/nowhere", "TOPOPLACE_HOOK_TIMEOUT=0.2\nPATH=" + dir + ":$PATH"} {
		setHookSettings(t, broken)
		id := sbatch(t)
		awaitStart(t, id)
		must(t, errors.Join(expect(field(t, id, "RestartCnt"), "0"), expect(len(c.live(t, "")), 0)))
		finish(t, id)
	}
}

// testKernelNumbers compares a record with the mask that slurmd computes to bind the job.
// It comes last, since the binding itself may fail on the real machine's CPUs.
func (c *cluster) testKernelNumbers(t *testing.T) {
	write(t, "binding.conf", strings.Replace(read(t, dir+"/slurm.conf"), "task/none", "task/affinity", 1), 0o644)
	c.slurmd["n1"].Kill()
	slurmd := startSlurmd(t, "n1", "binding.conf")
	rig.Eventually(t, "slurmd", func() error { return expect(strings.Count(slurmd.Log(), "slurmd started on"), 2) })
	id := sbatch(t, "--nodelist=n1", "--cpus-per-task=10")
	said := "job " + id + " CPU final HW mask for node: "
	rig.Eventually(t, "the mask", func() error { return expect(strings.Contains(slurmd.Log(), said), true) })

	r, err := c.GetReservation(t.Context(), &pb.GetReservationRequest{Name: "lab-" + id})
	must(t, err)
	cpus, err := fleet.ParseCPUSet(r.GetMembers()[0].GetCpus())
	must(t, err)
	mask := 0
	for cpu := range cpus.All() {
		mask |= 1 << cpu
	}
	contains(t, slurmd.Log(), fmt.Sprintf("%s0x%04X\n", said, mask))
}
