package servercmd

import (
	"errors"
	"net/http"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/server"
)

func kubeFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags := cmd.Flags()
	var options kube.Options
	kubeconfig := flags.String("kubeconfig", "", "follow the cluster of this `file`, and serve a scheduler extender")
	inCluster := flags.Bool("in-cluster", false, "the same, with the pod's own service account")
	flags.BoolVar(&options.Shadow, "shadow", false, "predict and compare what kubelets do, but steer no pod")
	flags.StringSliceVar(&options.SchedulerNames, "scheduler-name", []string{kube.DefaultSchedulerName}, "steer the pods that give this `name` as their schedulerName")
	flags.DurationVar(&options.HoldTTL, "hold-ttl", kube.DefaultHoldTTL, "how long a place is held for a pod that is not yet bound")
	agentAccount := flags.String("agent-service-account", "", "accept the tokens of this `NAMESPACE/NAME`, each as the agent of its pod's node")
	return func() error {
		switch {
		case *kubeconfig != "" && *inCluster:
			return errors.New("give --kubeconfig or --in-cluster, not both")
		case *kubeconfig == "" && !*inCluster:
			for _, name := range []string{"kubeconfig", "shadow", "scheduler-name", "hold-ttl", "agent-service-account"} {
				if flags.Changed(name) {
					return fleet.Invalid("--"+name, "needs a cluster: give --kubeconfig FILE or --in-cluster")
				}
			}
			return nil
		}
		options.Logger = config.Logger
		if err := positive("--hold-ttl", options.HoldTTL); err != nil {
			return err
		}
		return followCluster(config, *kubeconfig, *agentAccount, options)
	}
}

func followCluster(config *server.Config, kubeconfig, agentAccount string, options kube.Options) error {
	klog.SetSlogLogger(config.Logger)
	core, err := kube.Connect(kubeconfig)
	if err != nil {
		return err
	}
	if agentAccount != "" {
		agents, err := kube.NewAgents(core, agentAccount)
		if err != nil {
			return fleet.Under("--agent-service-account", err)
		}
		config.Access.AgentOf = agents.Node
	}
	config.Extensions = append(config.Extensions, func(l *api.Backend) (server.Extension, error) {
		cluster, err := kube.New(l.Ledger, l.Scheduler, l.Tracker, core, options)
		if err != nil {
			return server.Extension{}, err
		}
		return server.Extension{
			Name: "kubernetes", Pattern: "/extender/", Handler: http.StripPrefix("/extender", cluster.Handler()), Rule: access.ScheduleAll,
			Run: cluster.Run, Ready: cluster.Ready, Collectors: cluster.Collectors(),
		}, nil
	})
	return nil
}
