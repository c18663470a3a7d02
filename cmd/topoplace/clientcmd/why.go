package clientcmd

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/why"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/store/memory"
)

// Why returns the command "topoplace why".
func Why(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why -f FILE",
		Short: "Explain the pending pods in a dump of a Kubernetes cluster",
		Long: `Explain every pending pod and gang in a dump of a cluster, grouped by cause, and the pods
that a ResourceQuota keeps from being created. It needs no server, and sends nothing anywhere.

The dump needs the Nodes and all Pods. It can be YAML or JSON, or a folder such as a support bundle.`,
		Example: `  kubectl get nodes,namespaces,pods,resourcequotas,jobs,replicasets,statefulsets -A -o yaml | topoplace why -f -
  topoplace why -f ./support-bundle -n ml`,
		Args: cobra.NoArgs,
	}
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or folder of the dump; - is standard input")
	format := cli.AddOutputFlag(cmd)
	cmd.MarkFlagsOneRequired("filename")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, backlog, progress := cmd.Context(), manifest.NewBacklog(), output.NewProgress(a.Stderr)
		dump, err := splitDump(ctx, a, *files, backlog, progress)
		progress.Clear()
		switch {
		case err != nil:
			return err
		case dump.Counts.Nodes == 0:
			return cli.UsageErrorf("the dump has no Node; make it with: kubectl get nodes,pods -A -o yaml")
		case len(backlog.Pods) == 0:
			a.Warn("the dump has no Pod; make it with: kubectl get nodes,pods -A -o yaml")
		}
		a.Warn(dump.Warnings...)
		snapshot, err := importInMemory(ctx, a, dump)
		if err != nil {
			return err
		}
		report, err := why.Explain(ctx, snapshot, backlog, a.GivenNamespace)
		if err != nil {
			return err
		}
		return a.PrintWhy(*format, report)
	}
	return cmd
}

// importInMemory runs a server's own import, so that the cluster is just what a server would make of it.
func importInMemory(ctx context.Context, a *cli.App, dump *manifest.Chunks) (*place.Snapshot, error) {
	backend, err := api.OpenBackend(ctx, memory.New(), api.BackendOptions{Ledger: ledger.Options{Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		return nil, err
	}
	defer backend.Close()
	service, admin := api.NewService(backend, capacity.NewAnalyzer(), a.Version), access.NewContext(ctx, &access.Principal{Role: access.Admin})
	total := &pb.ImportResponse{}
	for i, chunk := range dump.List {
		text, err := chunk.Manifest()
		if err != nil {
			return nil, err
		}
		response, err := service.Import(admin, &pb.ImportRequest{Manifest: text, DumpId: "dump", Chunk: int32(i), More: i < len(dump.List)-1})
		if err != nil {
			return nil, err
		}
		addWarnings(total, response)
	}
	a.Warn(total.GetWarnings()...)
	snapshot, err := backend.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return snapshot.Snapshot, nil
}
