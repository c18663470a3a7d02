package clientcmd

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
)

// objectKind is a kind of thing that the server keeps, as a watch names it.
type objectKind string

const (
	kindNode        objectKind = "node"
	kindReservation objectKind = "reservation"
	kindQuota       objectKind = "quota"
)

var kindWords = map[string]objectKind{
	"node": kindNode, "nodes": kindNode, "no": kindNode,
	"reservation": kindReservation, "reservations": kindReservation, "res": kindReservation,
	"quota": kindQuota, "quotas": kindQuota,
}

func parseKind(word string) (objectKind, error) {
	kind, ok := kindWords[strings.ToLower(word)]
	if !ok {
		return "", cli.UsageErrorf("%q is not a kind: choose nodes, reservations or quotas", word)
	}
	return kind, nil
}

// parseKindAndNames reads "KIND NAME..." or "KIND/NAME...".
func parseKindAndNames(args []string) (objectKind, []string, error) {
	if len(args) == 0 {
		return "", nil, cli.UsageErrorf("say which kind: nodes, reservations or quotas")
	}
	word, _, joined := strings.Cut(args[0], "/")
	kind, err := parseKind(word)
	if err != nil || !joined {
		return kind, args[1:], err
	}
	var names []string
	for _, arg := range args {
		word, name, _ := strings.Cut(arg, "/")
		if kindWords[strings.ToLower(word)] != kind || name == "" {
			return "", nil, cli.UsageErrorf("%q is not %s/NAME", arg, kind)
		}
		names = append(names, name)
	}
	return kind, names, nil
}

// completeKindAndNames offers one of words, and after it the names of that kind.
func completeKindAndNames(a *cli.App, words ...string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return words, cobra.ShellCompDirectiveNoFileComp
		}
		switch kindWords[args[0]] {
		case kindNode:
			return a.CompleteNodes(cmd, args[1:], prefix)
		case kindReservation:
			return a.CompleteReservations(cmd, args[1:], prefix)
		case kindQuota:
			return a.CompleteQuotas(cmd, args[1:], prefix)
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}
