// Command topoplace is the placement server, its node agent and its client.
//
// This package lists the commands. They are in clientcmd, servercmd and
// agentcmd, share package cli, and print through package output.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/agentcmd"
	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/clientcmd"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/cmd/topoplace/servercmd"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to finish; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, newApp(os.Stdin, os.Stdout, os.Stderr, os.Getenv), os.Args[1:]))
}

func newApp(stdin io.Reader, stdout, stderr io.Writer, getenv func(string) string) *cli.App {
	return &cli.App{Printer: output.Printer{Stdout: stdout, Stderr: stderr}, Stdin: stdin, Getenv: getenv, Version: currentVersion()}
}

// keepCommandOrder makes --help list the commands as they are added, and not by name.
var keepCommandOrder = sync.OnceFunc(func() { cobra.EnableCommandSorting = false })

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, a *cli.App, args []string) int {
	return a.Execute(ctx, newRoot(a), args)
}

// newRoot returns the command that has all the others.
func newRoot(a *cli.App) *cobra.Command {
	keepCommandOrder()
	root := &cobra.Command{
		Use:   "topoplace",
		Short: "Place workloads on a fleet, from rack down to NUMA node, core and PCIe switch",
		Long: `topoplace keeps one durable ledger of a fleet's cores, memory and devices. It says
exactly where a workload fits, holds that place, and shows what is stranded and why.`,
		Version: a.Version,
	}
	a.AddGlobalFlags(root)
	addGroup(root, "Getting started:",
		servercmd.Demo(a), clientcmd.Why(a), agentcmd.Discover(a), servercmd.Serve(a), agentcmd.Agent(a))
	addGroup(root, "Placing workloads:",
		clientcmd.Place(a), clientcmd.Reserve(a), clientcmd.Confirm(a), clientcmd.Renew(a), clientcmd.Resize(a), clientcmd.Release(a), clientcmd.Run(a))
	addGroup(root, "Looking at the fleet:",
		clientcmd.Get(a), clientcmd.Describe(a), clientcmd.Queue(a), clientcmd.History(a), clientcmd.Watch(a), clientcmd.Usage(a), clientcmd.Status(a))
	addGroup(root, "Planning capacity:",
		clientcmd.Capacity(a), clientcmd.Defrag(a), clientcmd.Simulate(a))
	addGroup(root, "Managing nodes and namespaces:",
		clientcmd.Label(a), clientcmd.Fabric(a), clientcmd.Taint(a), clientcmd.Cordon(a), clientcmd.Drain(a), clientcmd.Uncordon(a), clientcmd.Device(a), clientcmd.Delete(a), clientcmd.Quota(a), clientcmd.Import(a))
	addGroup(root, "Operating the server:",
		servercmd.Certs(a), clientcmd.Backup(a), servercmd.Restore(a), servercmd.Verify(a), clientcmd.Resume(a), clientcmd.Slurm(a))
	root.AddCommand(newVersionCommand(a))
	return root
}

// addGroup adds commands that --help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
