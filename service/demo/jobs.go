package demo

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

// jobKind is one kind of job that the synthetic teams run.
type jobKind struct {
	namespace, name string
	// usual is how many run at a time, on average.
	usual int
	// machine is the one type of machine that it runs on, if any.
	machine string
	// workload is as in the REST API.
	workload string
}

// jobKinds are started in this order, largest first.
var jobKinds = []jobKind{
	{"research", "pretrain", 1, "train", `{"unmovable": true, "within": [{"topologyKey": "rack", "required": true}], "groups": [{"count": 3,
		"resources": {"nvidia.com/gpu": "8", "topoplace.io/nic": "4", "cpu": "96", "memory": "768Gi"},
		"devicePairings": [{"resource": "nvidia.com/gpu", "with": "topoplace.io/nic", "closeness": "pcie-switch"}]}]}`},
	{"research", "distill", 1, "", `{"strategy": "spread", "groups": [{"count": 4, "alignment": "single-numa-node",
		"resources": {"nvidia.com/gpu": "2", "topoplace.io/nic": "1", "cpu": "24", "memory": "128Gi"}}]}`},
	{"research", bigJob, 8, "", `{"groups": [{"alignment": "single-numa-node", "resources": {"nvidia.com/gpu": "4", "cpu": "32", "memory": "192Gi"}}]}`},
	{"research", "eval", 14, "", `{"groups": [{"alignment": "single-numa-node", "resources": {"nvidia.com/gpu": "2", "cpu": "20", "memory": "96Gi"}}]}`},
	{"serving", smallJob, 24, "", `{"groups": [{"alignment": "single-numa-node", "resources": {"nvidia.com/gpu": "1", "cpu": "12", "memory": "48Gi"}}]}`},
	{"research", "notebook", 9, "", `{"groups": [{"resources": {"nvidia.com/gpu": "500m", "cpu": "4", "memory": "24Gi"}}]}`},
	{"batch", "weather", 1, "compute", `{"within": [{"topologyKey": "topology.kubernetes.io/zone", "required": true}], "strategy": "spread",
		"groups": [{"count": 8, "alignment": "single-numa-node", "resources": {"cpu": "20", "memory": "64Gi"}}]}`},
	{"batch", "etl", 6, "compute", `{"groups": [{"resources": {"cpu": "40", "memory": "128Gi"}}]}`},
	{"batch", "simulate", 26, "compute", `{"strategy": "spread", "groups": [{"alignment": "single-numa-node", "resources": {"cpu": "16", "memory": "48Gi"}}]}`},
	{"batch", "encode", 36, "compute", `{"strategy": "spread", "groups": [{"resources": {"cpu": "6", "memory": "24Gi"}}]}`},
	{"serving", "postgres", 6, "db", `{"unmovable": true, "groups": [{"alignment": "single-numa-node", "wholeCores": true,
		"resources": {"cpu": "16", "memory": "128Gi", "hugepages-1Gi": "48Gi"}}]}`},
	{"serving", "gateway", 3, "edge", `{"strategy": "spread", "groups": [{"resources": {"cpu": "8", "memory": "32Gi", "topoplace.io/nic": "1"}}]}`},
	{"serving", "api", 8, "db", `{"groups": [{"resources": {"cpu": "1500m", "memory": "8Gi"}}]}`},
}

const (
	bigJob, smallJob = "finetune", "infer"
	// waitingJob is a big job that asks again and again.
	waitingJob = "llm-finetune"

	// Demand swings by waveHeight around its usual level, once in waveSteps.
	waveHeight, waveSteps = 0.15, 240
	changesPerStep        = 2
	leavingSteps          = 5
	// One in holdEvery new jobs is only a hold.
	holdEvery, holdTime = 12, 2 * time.Minute
)

// queue is the jobs of one kind.
type queue struct {
	jobKind
	compiled *fleet.Workload
	running  []fleet.Key
	started  int
}

func newQueue(kind jobKind) (*queue, error) {
	w := &pb.Workload{}
	if err := protojson.Unmarshal([]byte(kind.workload), w); err != nil {
		return nil, err
	}
	w.Groups[0].NodeSelector = map[string]string{"synthetic": "true"}
	if kind.machine != "" {
		w.Groups[0].NodeSelector["type"] = kind.machine
	}
	compiled, err := convert.Workload(kind.namespace, w)
	return &queue{jobKind: kind, compiled: compiled}, err
}

func (d *Demo) queue(name string) *queue {
	return d.queues[slices.IndexFunc(d.queues, func(q *queue) bool { return q.name == name })]
}

func (d *Demo) addJobs(ctx context.Context) error {
	for _, kind := range jobKinds {
		q, err := newQueue(kind)
		if err != nil {
			return err
		}
		d.queues = append(d.queues, q)
	}
	// The large jobs start before the rest take their room, and the rest in turns,
	// so that the fleet has learned of every kind by the time that it is full.
	for round, more := 0, true; more; round++ {
		more = false
		for _, q := range d.queues {
			for q.started < q.usual && (q.started <= round || q.name == bigJob) {
				if _, err := d.start(ctx, q); err != nil {
					return err
				}
				more = true
			}
		}
	}
	return d.keepBigJobWaiting(ctx)
}

// Step ends a few jobs and starts a few.
func (d *Demo) Step(ctx context.Context) error {
	d.steps++
	demand := 1 + waveHeight*math.Sin(2*math.Pi*float64(d.steps)/waveSteps)
	for range changesPerStep {
		q := d.queues[d.random.IntN(len(d.queues))]
		if q.usual == 1 && len(q.running) == 1 {
			continue // The gangs run until they are asked to leave.
		}
		if err := d.turnOver(ctx, q, int(float64(q.usual)*demand+0.5)); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{d.obeyEvictions, d.stepPool, d.measure, d.keepBigJobWaiting} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// obeyEvictions moves or ends the demo's jobs that were asked to leave, after as long as a real one might take to save its work.
func (d *Demo) obeyEvictions(ctx context.Context) error {
	snap, err := d.backend.Snapshot(ctx)
	if err != nil {
		return err
	}
	before := d.noticed
	d.noticed = map[string]int{}
	for r := range snap.Evicted() {
		if r.Creator != caller.Name {
			continue
		}
		d.noticed[r.UID] = cmp.Or(before[r.UID], d.steps)
		if d.steps-d.noticed[r.UID] < leavingSteps {
			continue
		}
		if !r.MustLeave() {
			_, _, err := d.backend.Resize(ctx, caller, scheduler.ResizeRequest{Ref: ledger.Ref{Key: r.Key}, ReplaceEvicted: true, MoveSlices: true})
			if err == nil {
				continue
			}
		}
		if err := d.release(ctx, r.Key); err != nil {
			return err
		}
		for _, q := range d.queues {
			q.running = slices.DeleteFunc(q.running, func(key fleet.Key) bool { return key == r.Key })
		}
	}
	return nil
}

// release allows for a hold that has expired, and for a job that the user has released.
func (d *Demo) release(ctx context.Context, key fleet.Key) error {
	if _, err := d.backend.Release(ctx, caller, ledger.Ref{Key: key}); !isRefusal(err) {
		return err
	}
	return nil
}

// turnOver ends one job, and brings the queue closer to its target.
func (d *Demo) turnOver(ctx context.Context, q *queue, target int) error {
	ending := 1 + max(0, len(q.running)-target)/2
	for range min(ending, len(q.running)) {
		at := d.random.IntN(len(q.running))
		if err := d.release(ctx, q.running[at]); err != nil {
			return err
		}
		q.running = slices.Delete(q.running, at, at+1)
	}
	for range min(target-len(q.running), 2) {
		if started, err := d.start(ctx, q); !started {
			return err
		}
	}
	return nil
}

func isRefusal(err error) bool {
	return slices.Contains([]ledger.Reason{
		ledger.ReasonNoFit, ledger.ReasonSearchLimit, ledger.ReasonQuotaExceeded, ledger.ReasonNameTaken,
		ledger.ReasonNotFound, ledger.ReasonEnded, ledger.ReasonHoldExpired,
	}, ledger.ReasonOf(err))
}

// start reserves one more job of a kind if it fits. It asks first, so that the
// only refusals on record are the waiting job's and the user's own.
func (d *Demo) start(ctx context.Context, q *queue) (bool, error) {
	request := q.next()
	placement, err := d.backend.Place(ctx, scheduler.PlaceRequest{Request: place.Request{Workload: q.compiled}})
	if err != nil || placement.NoFit != nil {
		return false, err
	}
	return d.reserve(ctx, q, request)
}

func (d *Demo) reserve(ctx context.Context, q *queue, request scheduler.ReserveRequest) (bool, error) {
	_, _, err := d.backend.Reserve(ctx, caller, request)
	if isRefusal(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	q.running = append(q.running, request.Key)
	return true, nil
}

func (q *queue) next() scheduler.ReserveRequest {
	q.started++
	request := q.request(q.name + "-" + strconv.Itoa(q.started))
	if q.started%holdEvery == 0 {
		request.TTL = holdTime
	}
	return request
}

func (q *queue) request(name string) scheduler.ReserveRequest {
	return scheduler.ReserveRequest{
		Key: fleet.Key{Namespace: q.namespace, Name: name}, Workload: q.compiled, Labels: map[string]string{"app": q.name, "synthetic": "true"},
	}
}

// keepBigJobWaiting does what a scheduler that holds no room for large jobs
// does: wherever one more would fit, a small one gets there first.
func (d *Demo) keepBigJobWaiting(ctx context.Context) (err error) {
	big := d.queue(bigJob)
	for started := true; started && err == nil; {
		if len(big.running) < big.usual {
			started, err = d.start(ctx, big)
		} else {
			started, err = d.obstruct(ctx, big, d.queue(smallJob))
		}
	}
	if err != nil {
		return err
	}
	request := big.request(waitingJob)
	request.TTL = holdTime // Should the user have just made room, the job does not keep it for good.
	if _, _, err := d.backend.Reserve(ctx, caller, request); !isRefusal(err) {
		return err
	}
	return nil
}

// obstruct starts a small job on the very NUMA node that a big one would get.
func (d *Demo) obstruct(ctx context.Context, big, small *queue) (bool, error) {
	placement, err := d.backend.Place(ctx, scheduler.PlaceRequest{Request: place.Request{Workload: big.compiled}, Candidates: 1})
	if err != nil || placement.NoFit != nil {
		return false, err
	}
	n := placement.Snapshot.Snapshot.Node(placement.Members[0].Node)
	cells := n.Machine.CellsOf(placement.Members[0].NUMA)
	request := small.next()
	if a, refusal := fit.Member(n, small.compiled.Groups[0].Shape, fit.Preference{Cell: cells}); refusal == nil && n.Steerable {
		request.Assignments = []fleet.Assignment{{Node: n.Name, CPUs: a.CPUs, MemoryNUMA: a.NUMA, Devices: a.Devices}}
	} else {
		request.Nodes = []string{n.Name} // A kubelet cannot be told where.
	}
	return d.reserve(ctx, small, request)
}
