package clientcmd

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

type reserveFlags struct {
	workload               *workloadFlags
	ttl, timeLimit         time.Duration
	wait, preempt, noBlock bool
	requestID              string
	nodes                  []string
	replace, annotations   []string
	adoption
}

// Reserve returns the command "topoplace reserve".
func Reserve(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reserve [[NAMESPACE/]NAME]",
		Short: "Place a workload and hold that place",
		Long: `Place a workload and hold that place, whole or not at all. NAME defaults to the
manifest's. Repeating the command returns the same reservation.

With --ttl the reservation expires unless it is confirmed or renewed. With --node,
--cpus and --device it records a job that already runs there.

With --wait, what does not fit now joins the line. The command shows its place
until it is granted, and cancels it if interrupted.

The exit status is 3 if the workload does not fit, and 4 if the search gave up.`,
		Example: `  topoplace reserve train --cpu 16 --memory 64Gi --gpu 2 --count 4 --within rack
  topoplace reserve -f job.yaml --ttl 30s
  topoplace reserve large --wait --time-limit 2h --gpu 8 --count 8 --alignment none
  topoplace reserve legacy --node gpu-7 --cpus 0-7 --device gpu0,gpu1 --memory 32Gi`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	r := reserveFlags{workload: addWorkloadFlags(cmd)}
	format, flags := cli.AddOutputFlag(cmd), cmd.Flags()
	flags.DurationVar(&r.ttl, "ttl", 0, "make a hold that expires after this long unless confirmed or renewed")
	flags.BoolVar(&r.wait, "wait", false, "where there is no room now, wait in line for it")
	flags.BoolVar(&r.noBlock, "no-block", false, "with --wait, return at once and leave the request in line")
	flags.BoolVar(&r.preempt, "preempt", false, "with --wait, ask work of lower priority to leave")
	flags.DurationVar(&r.timeLimit, "time-limit", 0, "how long the work will run; short work can start sooner")
	flags.StringVar(&r.requestID, "request-id", "", "an `id` that makes a retry allocate nothing, even after a release")
	flags.StringSliceVar(&r.nodes, "nodes", nil, "consider only the nodes of these `names`")
	flags.StringSliceVar(&r.replace, "replace", nil, "end the reservations of these `names` in the same commit: [NAMESPACE/]NAME[:UID]")
	flags.StringArrayVar(&r.annotations, "annotation", nil, "a `note` to keep with the reservation: KEY=VALUE")
	flags.StringVar(&r.node, "node", "", "adopt a job on the node of this `name`")
	flags.StringVar(&r.cpus, "cpus", "", "the adopted job's CPUs, as a `list` such as 0-3,32-35")
	flags.StringArrayVar(&r.devices, "device", nil, "the `ids` of the adopted job's devices, GPUs by default: [RESOURCE=]ID[@SHARE],...")
	flags.Int32SliceVar(&r.memoryNUMA, "memory-numa", nil, "the NUMA `ids` of the adopted job's memory")
	flags.Lookup("memory-numa").DefValue = ""
	cli.CompleteFlagWith(cmd, "nodes", a.CompleteNodes)
	cli.CompleteFlagWith(cmd, "node", a.CompleteNodes)
	cli.CompleteFlagWith(cmd, "replace", a.CompleteReservations)

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		if err := r.check(flags); err != nil {
			return err
		}
		request, warnings, err := r.request(a, args)
		if err != nil {
			return err
		}
		reservation, err := r.reserve(ctx, a, c, request)
		if err != nil {
			return err
		}
		return a.PrintGrant(*format, reservation, warnings, memberView(ctx, c, *format, reservation.GetWorkload(), reservation.GetMembers()))
	})
	return cmd
}

func (r *reserveFlags) check(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("ttl") && r.ttl <= 0:
		return cli.UsageErrorf("--ttl must be more than zero; leave it out for a reservation that does not expire")
	case (r.noBlock || r.preempt) && !r.wait:
		return cli.UsageErrorf("--no-block and --preempt need --wait")
	}
	return checkTimeLimit(flags, r.timeLimit)
}

func checkTimeLimit(flags *pflag.FlagSet, limit time.Duration) error {
	if flags.Changed("time-limit") && limit <= 0 {
		return cli.UsageErrorf("--time-limit must be more than zero; leave it out for work without a limit")
	}
	return nil
}

func (r *reserveFlags) reserve(ctx context.Context, a *cli.App, c *client.Client, request *pb.ReserveRequest) (*pb.Reservation, error) {
	if !r.wait || r.noBlock {
		return c.Reserve(ctx, request)
	}
	// An interrupt must not lose the answer, since that says what there is to cancel.
	reservation, err := c.Reserve(context.WithoutCancel(ctx), request)
	if err != nil {
		return nil, err
	}
	return c.WaitInLine(ctx, reservation, time.Time{}, func(standing string) { a.Notef("Waiting: %s", output.Printable(standing)) })
}

func (r *reserveFlags) request(a *cli.App, args []string) (*pb.ReserveRequest, []string, error) {
	assignments, err := r.assignments(r.workload)
	if err != nil {
		return nil, nil, err
	}
	in, err := r.workload.read(a)
	if err != nil {
		return nil, nil, err
	}
	namespace, name := cutNamespace(cmp.Or(append(args, in.Name)...), in.Namespace)
	request := &pb.ReserveRequest{
		Name: name, Namespace: namespace, Workload: in.Workload,
		RequestId: r.requestID, Nodes: r.nodes, Assignments: assignments,
		Ttl: convert.DurationProto(r.ttl), Wait: r.wait, Preempt: r.preempt, TimeLimit: convert.DurationProto(cmp.Or(r.timeLimit, in.TimeLimit)),
	}
	if request.GetName() == "" {
		return nil, nil, cli.UsageErrorf("name the reservation: topoplace reserve NAME ...")
	}
	for _, text := range r.replace {
		request.Replace = append(request.Replace, parseReservationRef(text, namespace))
	}
	request.Annotations, err = cli.ParsePairs("--annotation", r.annotations)
	return request, in.Warnings, err
}

// adoption is the place of a job that already runs.
type adoption struct {
	node, cpus string
	devices    []string
	memoryNUMA []int32
}

// assignments also fills in the quantities that the flags imply and w lacks.
func (d adoption) assignments(w *workloadFlags) ([]*pb.Assignment, error) {
	if d.node == "" {
		if d.cpus != "" || len(d.devices)+len(d.memoryNUMA) > 0 {
			return nil, cli.UsageErrorf("--cpus, --device and --memory-numa say where a running job is, and need --node; for a number of CPUs use --cpu")
		}
		return nil, nil
	}
	cpus, err := convert.CPUSet("--cpus", d.cpus)
	if err != nil {
		return nil, err
	}
	assignment := &pb.Assignment{Node: d.node, Cpus: d.cpus, MemoryNuma: d.memoryNUMA}
	implied := map[string]int64{fleet.ResourceCPU: int64(cpus.Len()) * fleet.Whole}
	for _, text := range d.devices {
		resource, ids := cutResource(text)
		resource = w.resourceName(cmp.Or(resource, "gpu"))
		for word := range strings.SplitSeq(ids, ",") {
			id, share, _ := strings.Cut(word, "@")
			amount, err := convert.Quantity(resource, cmp.Or(share, "1"))
			if err != nil {
				return nil, fleet.Under("--device", err)
			}
			implied[resource] += amount
			assignment.Devices = append(assignment.Devices, &pb.DeviceGrant{Resource: resource, Id: id, Share: share})
		}
	}
	w.implied = convert.ResourcesProto(fleet.NewResources(implied))
	return []*pb.Assignment{assignment}, nil
}
