package servercmd

import (
	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/store/etcd"
)

// etcdFlags adds --etcd, with the given help, and the flags that say how to use it.
// What it returns checks them once they are parsed, and gives nil where --etcd is absent.
func etcdFlags(cmd *cobra.Command, usage string) func() (*etcd.Config, error) {
	flags, c := cmd.Flags(), &etcd.Config{}
	flags.StringSliceVar(&c.Endpoints, "etcd", nil, usage)
	flags.StringVar(&c.Prefix, "etcd-prefix", etcd.DefaultPrefix, "the `prefix` of the store's keys in etcd")
	flags.StringVar(&c.CAFile, "etcd-ca", "", "the `file` of the authorities of etcd's certificates")
	flags.StringVar(&c.CertFile, "etcd-cert", "", "the `file` of a client certificate for etcd")
	flags.StringVar(&c.KeyFile, "etcd-key", "", "that certificate's key `file`")
	flags.StringVar(&c.User, "etcd-user", "", "sign in to etcd with this `name`")
	flags.StringVar(&c.PasswordFile, "etcd-password-file", "", "the `file` of that user's password")
	return func() (*etcd.Config, error) {
		switch {
		case !flags.Changed("etcd"):
			return nil, needEtcd(cmd, "etcd-prefix", "etcd-ca", "etcd-cert", "etcd-key", "etcd-user", "etcd-password-file")
		case flags.Changed("data"):
			return nil, fleet.Invalid("--data", "cannot be combined with --etcd, which keeps the store in etcd")
		case c.Prefix == "":
			return nil, fleet.Invalid("--etcd-prefix", "is empty")
		}
		return c, c.Check()
	}
}

// needEtcd refuses flags that would have no effect without --etcd.
func needEtcd(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			return fleet.Invalid("--"+name, "needs --etcd")
		}
	}
	return nil
}
