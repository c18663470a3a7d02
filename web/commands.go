package web

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

var needsQuotes = regexp.MustCompile(`^$|[^\w@%+=:,./-]`)

// shellLine joins words so that a POSIX shell reads each back as it is.
func shellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if needsQuotes.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// topoplace returns a command line that talks to this server.
func topoplace(ctx context.Context, verb string, arguments ...string) string {
	words := []string{"topoplace", verb}
	if server, _ := ctx.Value(serverKey{}).(string); server != "" {
		words = append(words, "--server", server)
	}
	return shellLine(append(words, arguments...)...)
}

// reserveExample returns a command that reserves a little, in a namespace that the reader may use.
func reserveExample(ctx context.Context, flags ...string) string {
	if reader := access.FromContext(ctx); reader.Limited() {
		flags = append(flags, "-n", reader.Namespaces[0])
	}
	return topoplace(ctx, "reserve", append([]string{"first", "--cpu", "1", "--memory", "256Mi"}, flags...)...)
}

// applyCommand returns the command line that has the server plan and carry out moves for a workload.
func applyCommand(ctx context.Context, w *fleet.Workload) string {
	return printWorkload(w) + " | " + topoplace(ctx, "defrag", "--apply", "-n", w.Namespace, "-f", "-")
}

func printWorkload(w *fleet.Workload) string {
	return shellLine("printf", "%s", protojson.MarshalOptions{}.Format(convert.WorkloadProto(w)))
}

// moveCommands returns the command lines that carry out a move, once the member's work has stopped.
func moveCommands(ctx context.Context, move capacity.Move) []string {
	from, to := move.From, move.To
	// After "--" a name is never taken for a flag.
	name := []string{"-n", from.Owner.Namespace, "--", from.Owner.Name}
	switch {
	case from.Pod != nil:
		return []string{shellLine("kubectl", "delete", "pod", "-n", from.Owner.Namespace, "--", from.Pod.Name)}
	case from.Workload.Size() > 1:
		return []string{topoplace(ctx, "resize", append([]string{fmt.Sprintf("--replace=%s/%d", from.Spec().Name, from.Rank())}, name...)...)}
	}
	flags := []string{"-f", "-", "--nodes", to.Node}
	if to.Origin == fleet.Granted {
		flags = []string{"-f", "-", "--node", to.Node}
		var cpus fleet.CPUSet
		for _, c := range to.Containers {
			cpus = cpus.Union(c.CPUs)
		}
		if !cpus.IsEmpty() {
			flags = append(flags, "--cpus", cpus.String())
		}
		for _, grant := range to.Devices {
			device := grant.Resource + "=" + grant.ID
			if grant.Milli < fleet.Whole {
				device += "@" + fleet.FormatQuantity(grant.Resource, grant.Milli)
			}
			flags = append(flags, "--device", device)
		}
	}
	return []string{topoplace(ctx, "release", name...), printWorkload(from.Workload) + " | " + topoplace(ctx, "reserve", append(flags, name...)...)}
}
