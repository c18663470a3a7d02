package clientcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// Import returns the command "topoplace import".
func Import(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import -f FILE",
		Short: "Load a Kubernetes cluster's nodes, namespaces and pods",
		Long: `Load Nodes, Namespaces, bound Pods, NodeResourceTopology objects, DeviceClasses,
ResourceSlices and ResourceClaims, as YAML or JSON of any size. All of it is read and
checked before anything is sent, and only what placement needs is sent: no environment
variable, command, image or driver's configuration.

Importing twice changes nothing. With --source, whatever an earlier import of that
name had and this one lacks is removed, so give it the whole cluster each time.`,
		Example: `  kubectl get nodes,namespaces,pods -A -o yaml | topoplace import -f - --source prod
  kubectl get nodes,pods,deviceclasses,resourceslices,resourceclaims -A -o yaml | topoplace import -f -
  topoplace import -f cluster.json -f topologies.yaml
  topoplace import -f ./support-bundle`,
		Args: cobra.NoArgs,
	}
	format := cli.AddOutputFlag(cmd)
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or folder of the dump; - is standard input")
	source := cmd.Flags().String("source", "", "the cluster's `name`, so that what has vanished from it is removed")
	cmd.MarkFlagsOneRequired("filename")

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		// Reading can take minutes: find out first whether anyone is listening.
		if _, err := c.GetStatus(ctx, &pb.GetStatusRequest{}); err != nil {
			return err
		}
		progress := output.NewProgress(a.Stderr)
		dump, err := splitDump(ctx, a, *files, nil, progress)
		progress.Clear()
		if err != nil {
			return err
		}
		a.Warn(dump.Warnings...)
		if *source != "" && dump.Counts.Nodes == 0 {
			return cli.UsageErrorf("the dump has no Node, so --source would remove all of %s's; give it the whole cluster, or leave out --source", *source)
		}
		total, err := sendDump(ctx, c, dump, *source, progress)
		progress.Clear()
		if err != nil {
			return err
		}
		a.Warn(total.GetWarnings()...)
		total.Warnings = slices.Concat(dump.Warnings, total.GetWarnings())
		return a.Print(*format, total, func() { importTable(total).Write(a.Stdout) })
	})
	return cmd
}

func sendDump(ctx context.Context, c *client.Client, dump *manifest.Chunks, source string, progress *output.Progress) (*pb.ImportResponse, error) {
	total := &pb.ImportResponse{Nodes: &pb.ImportCount{}, Namespaces: &pb.ImportCount{}, Pods: &pb.ImportCount{}, Devices: &pb.ImportCount{}}
	id, sent := rand.Text(), 0
	for i, chunk := range dump.List {
		text, err := chunk.Manifest()
		if err != nil {
			return nil, err
		}
		request := &pb.ImportRequest{Manifest: text, Source: source, DumpId: id, Chunk: int32(i), More: i < len(dump.List)-1}
		response, err := sendChunk(ctx, c, request)
		if err != nil && sent > 0 {
			return nil, fmt.Errorf("%w\n%d of %d objects were imported; importing again is safe", err, sent, dump.Counts.Total())
		}
		if err != nil {
			return nil, err
		}
		addImport(total, response)
		sent += chunk.Objects
		progress.Show("Imported %d of %d objects (%d%%)", sent, dump.Counts.Total(), 100*sent/dump.Counts.Total())
	}
	return total, nil
}

// sendChunk waits out a busy server, which has refused the chunk untouched.
func sendChunk(ctx context.Context, c *client.Client, request *pb.ImportRequest) (response *pb.ImportResponse, err error) {
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: 8}
	// Running out of steps leaves the last refusal in err, which says more than the wait's own error.
	_ = wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		response, err = c.Import(ctx, request)
		return client.ErrorReason(err) != pb.ErrorReason_OVERLOADED, nil
	})
	return response, cmp.Or(ctx.Err(), err)
}

func addImport(total, part *pb.ImportResponse) {
	add := func(sum, count *pb.ImportCount) {
		sum.Added += count.GetAdded()
		sum.Updated += count.GetUpdated()
		sum.Unchanged += count.GetUnchanged()
		sum.Removed += count.GetRemoved()
	}
	add(total.GetNodes(), part.GetNodes())
	add(total.GetNamespaces(), part.GetNamespaces())
	add(total.GetPods(), part.GetPods())
	add(total.GetDevices(), part.GetDevices())
	total.Revision = part.GetRevision()
	addWarnings(total, part)
}

func addWarnings(total, part *pb.ImportResponse) {
	const mostWarnings = 50
	for _, warning := range part.GetWarnings() {
		switch {
		case slices.Contains(total.GetWarnings(), warning):
		case len(total.GetWarnings()) < mostWarnings:
			total.Warnings = append(total.Warnings, warning)
		case len(total.GetWarnings()) == mostWarnings:
			total.Warnings = append(total.Warnings, "further warnings are not shown")
		}
	}
}

func importTable(total *pb.ImportResponse) *output.Table {
	t := output.NewTable("KIND", "ADDED", "UPDATED", "UNCHANGED", "REMOVED")
	row := func(kind string, n *pb.ImportCount) {
		t.Row(kind, output.Decimal(n.GetAdded()), output.Decimal(n.GetUpdated()), output.Decimal(n.GetUnchanged()), output.Decimal(n.GetRemoved()))
	}
	row("nodes", total.GetNodes())
	row("namespaces", total.GetNamespaces())
	row("pods", total.GetPods())
	if n := total.GetDevices(); n.GetAdded()+n.GetUpdated()+n.GetUnchanged()+n.GetRemoved() > 0 {
		row("nodes with DRA devices", n)
	}
	return t
}
