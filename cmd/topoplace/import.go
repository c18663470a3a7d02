package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

func init() { register(newImportCommand) }

func newImportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import -f FILE",
		Short: "Load a Kubernetes cluster's nodes, namespaces and pods",
		Long: `Load Nodes, Namespaces, bound Pods and NodeResourceTopology objects, as YAML or JSON
of any size. All of it is read and checked before anything is sent, and only what
placement needs is sent: no environment variable, command or image.

Importing twice changes nothing. With --source, whatever an earlier import of that
name had and this one lacks is removed, so give it the whole cluster each time.`,
		Example: `  kubectl get nodes,namespaces,pods -A -o yaml | topoplace import -f - --source prod
  topoplace import -f cluster.json -f topologies.yaml`,
		Args: cobra.NoArgs,
	}
	format := addOutputFlag(cmd)
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` of the dump; - is standard input")
	source := cmd.Flags().String("source", "", "the cluster's `name`, so that what has vanished from it is removed")
	cmd.MarkFlagsOneRequired("filename")

	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, _ []string) error {
		// Reading can take minutes: find out first whether anyone is listening.
		if _, err := c.GetStatus(ctx, &pb.GetStatusRequest{}); err != nil {
			return err
		}
		progress := newProgressLine(a.stderr)
		dump, err := a.splitDump(ctx, *files, progress)
		progress.clear()
		if err != nil {
			return err
		}
		a.warn(dump.Warnings...)
		if *source != "" && dump.Counts.Nodes == 0 {
			return usageErrorf("the dump has no Node, so --source would remove all of %s's; give it the whole cluster, or leave out --source", *source)
		}
		total, err := sendDump(ctx, c, dump, *source, progress)
		progress.clear()
		if err != nil {
			return err
		}
		a.warn(total.GetWarnings()...)
		total.Warnings = slices.Concat(dump.Warnings, total.GetWarnings())
		return a.print(*format, total, func() { importTable(total).write(a.stdout) })
	})
	return cmd
}

func (a *app) splitDump(ctx context.Context, paths []string, progress *progressLine) (*manifest.Chunks, error) {
	splitter := manifest.NewSplitter(func(n manifest.Counts) {
		progress.show("Read %s, %s and %s", counted(n.Nodes, "node"), counted(n.Namespaces, "namespace"), counted(n.Pods, "pod"))
	})
	for _, path := range paths {
		file, err := a.open(path)
		if err != nil {
			return nil, usageErrorf("%w", err)
		}
		err = splitter.Read(ctx, file)
		file.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, usageErrorf("%s: %s", fileLabel(path), printable(err.Error()))
		}
	}
	return splitter.Finish()
}

func sendDump(ctx context.Context, c *client.Client, dump *manifest.Chunks, source string, progress *progressLine) (*pb.ImportResponse, error) {
	total := &pb.ImportResponse{Nodes: &pb.ImportCount{}, Namespaces: &pb.ImportCount{}, Pods: &pb.ImportCount{}}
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
		progress.show("Imported %d of %d objects (%d%%)", sent, dump.Counts.Total(), 100*sent/dump.Counts.Total())
	}
	return total, nil
}

// sendChunk waits out a busy server, which has refused the chunk untouched.
func sendChunk(ctx context.Context, c *client.Client, request *pb.ImportRequest) (*pb.ImportResponse, error) {
	const longestPause = 10 * time.Second
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		response, err := c.Import(ctx, request)
		if client.ErrorReason(err) != pb.ErrorReason_OVERLOADED || pause > longestPause {
			return response, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func addImport(total, part *pb.ImportResponse) {
	const mostWarnings = 50
	add := func(sum, count *pb.ImportCount) {
		sum.Added += count.GetAdded()
		sum.Updated += count.GetUpdated()
		sum.Unchanged += count.GetUnchanged()
		sum.Removed += count.GetRemoved()
	}
	add(total.GetNodes(), part.GetNodes())
	add(total.GetNamespaces(), part.GetNamespaces())
	add(total.GetPods(), part.GetPods())
	total.Revision = part.GetRevision()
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

func importTable(total *pb.ImportResponse) *table {
	t := newTable("KIND", "ADDED", "UPDATED", "UNCHANGED", "REMOVED")
	row := func(kind string, n *pb.ImportCount) {
		t.row(kind, decimal(n.GetAdded()), decimal(n.GetUpdated()), decimal(n.GetUnchanged()), decimal(n.GetRemoved()))
	}
	row("nodes", total.GetNodes())
	row("namespaces", total.GetNamespaces())
	row("pods", total.GetPods())
	return t
}
