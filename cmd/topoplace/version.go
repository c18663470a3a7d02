package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
)

// version can be set by the linker: -ldflags "-X main.version=v1.2.3".
var version string

func newVersionCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Long:  "Print this program's version. 'topoplace status' shows the server's.",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			a.Printf("topoplace %s (%s, %s/%s)\n", a.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

// currentVersion returns the linker's version, or else the one that Go derives from the checkout.
func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
