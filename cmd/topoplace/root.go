package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// constructors are filled by each command's init function.
var constructors []func(*app) *cobra.Command

// The order of helpGroups is the order in which commands are learnt, which beats the alphabet.
func init() { cobra.EnableCommandSorting = false }

// register adds a top-level command.
func register(constructor func(*app) *cobra.Command) {
	constructors = append(constructors, constructor)
}

// helpGroups orders the commands in --help. One that is not named comes last.
var helpGroups = []struct{ title, commands string }{
	{"Getting started:", "demo discover serve agent"},
	{"Placing workloads:", "place reserve confirm renew resize release run"},
	{"Looking at the fleet:", "get describe history watch status"},
	{"Planning capacity:", "capacity defrag simulate"},
	{"Managing nodes and namespaces:", "label taint cordon uncordon device delete quota import"},
	{"Operating the server:", "certs backup restore verify resume slurm"},
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "topoplace",
		Short: "Place workloads on a fleet, from rack down to NUMA node, core and PCIe switch",
		Long: `topoplace keeps one durable ledger of a fleet's cores, memory and devices. It says
exactly where a workload fits, holds that place, and shows what is stranded and why.`,
		Version:       currentVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.addGlobalFlags(root)

	var commands []*cobra.Command
	for _, constructor := range constructors {
		commands = append(commands, constructor(a))
	}
	addInGroups(root, commands)
	return root
}

func addInGroups(root *cobra.Command, commands []*cobra.Command) {
	for _, group := range helpGroups {
		for name := range strings.FieldsSeq(group.commands) {
			i := slices.IndexFunc(commands, func(c *cobra.Command) bool { return c.Name() == name })
			if i < 0 {
				continue
			}
			if !root.ContainsGroup(group.title) {
				root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
			}
			commands[i].GroupID = group.title
			root.AddCommand(commands[i])
			commands = slices.Delete(commands, i, i+1)
		}
	}
	root.AddCommand(commands...)
}

// execute runs one command line and returns its exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	a.lifetime = ctx
	defer a.close()
	root := newRootCommand(a)
	root.SetArgs(args)
	started := false
	noteStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		err = usageErrorf("%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	return a.report(ctx, err)
}

// noteStart sets started once a command's own code runs. Cobra's errors have no
// type, and this tells its complaints about the command line from failures.
func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		noteStart(child, started)
	}
}
