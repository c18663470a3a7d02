package servercmd

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/store/etcd"
)

func replicaFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags := cmd.Flags()
	parsed := etcdFlags(cmd, "be one of several replicas, which keep the store in the etcd at these `endpoints`")
	lease := flags.Duration("etcd-lease", etcd.DefaultLease, "how long a silent leader keeps its place")
	compact := flags.Duration("etcd-compact-interval", etcd.DefaultCompactInterval, "how often to drop etcd's own history, if etcd holds nothing else; 0 leaves that to others")
	shared := flags.Bool("etcd-compact-shared", false, "drop that history even if other programs use etcd, and so theirs too")
	flags.StringVar(&config.AdvertiseHost, "advertise-host", "", "the `host` by which other replicas reach this one (default: the address listened on, or else the host name)")
	return func() (err error) {
		config.Etcd, err = parsed()
		if err != nil || config.Etcd == nil {
			return cmp.Or(err, needEtcd(cmd, "etcd-lease", "etcd-compact-interval", "etcd-compact-shared", "advertise-host"))
		}
		if flags.Changed("advertise-host") {
			err = fleet.Under("--advertise-host", certs.CheckHost(config.AdvertiseHost))
		}
		config.Data = ""
		config.Etcd.Lease, config.Etcd.CompactInterval, config.Etcd.CompactShared = *lease, *compact, *shared
		return cmp.Or(err, positive("--etcd-lease", *lease), config.Etcd.Check())
	}
}
