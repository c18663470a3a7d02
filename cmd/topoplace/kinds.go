package main

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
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
		return "", usageErrorf("%q is not a kind: choose nodes, reservations or quotas", word)
	}
	return kind, nil
}

// parseKindAndNames reads "KIND NAME..." or "KIND/NAME...".
func parseKindAndNames(args []string) (objectKind, []string, error) {
	if len(args) == 0 {
		return "", nil, usageErrorf("say which kind: nodes, reservations or quotas")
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
			return "", nil, usageErrorf("%q is not %s/NAME", arg, kind)
		}
		names = append(names, name)
	}
	return kind, names, nil
}

// completionTimeout keeps a dead server from freezing the shell.
const completionTimeout = 2 * time.Second

// completeNames offers the names that list returns, less those already typed.
func (a *app) completeNames(cmd *cobra.Command, typed []string, prefix string, list func(context.Context, *client.Client) []string) ([]string, cobra.ShellCompDirective) {
	c, err := a.Client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return slices.DeleteFunc(list(ctx, c), func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || !plainWord(name)
	}), cobra.ShellCompDirectiveNoFileComp
}

// plainWord reports whether a name means nothing to a shell. Completion scripts
// expand what they are offered, and names are other people's text.
func plainWord(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+", r)
	})
}

func namesOf[T any](items []T, name func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names
}

// Completion has nowhere to show an error, so these offer nothing after one.

func (a *app) completeNodes(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.completeNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.AllNodes(ctx, &pb.ListNodesRequest{})
		return namesOf(list.GetNodes(), (*pb.Node).GetName)
	})
}

func (a *app) completeReservations(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.completeNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.AllReservations(ctx, &pb.ListReservationsRequest{Namespace: a.Namespace()})
		return namesOf(list.GetReservations(), (*pb.Reservation).GetName)
	})
}

func (a *app) completeQuotas(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.completeNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
		return namesOf(list.GetQuotas(), (*pb.Quota).GetNamespace)
	})
}

// completeKindAndNames offers one of words, and after it the names of that kind.
func (a *app) completeKindAndNames(words ...string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return words, cobra.ShellCompDirectiveNoFileComp
		}
		switch kindWords[args[0]] {
		case kindNode:
			return a.completeNodes(cmd, args[1:], prefix)
		case kindReservation:
			return a.completeReservations(cmd, args[1:], prefix)
		case kindQuota:
			return a.completeQuotas(cmd, args[1:], prefix)
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// onlyFirst completes the first argument and no other.
func onlyFirst(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}
