package api

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// workloadRequest is any request that has either a workload or a manifest.
type workloadRequest interface {
	GetWorkload() *pb.Workload
	GetManifest() string
	GetNamespace() string
}

// asked is a request's workload, with what its manifest adds.
type asked struct {
	workload *fleet.Workload
	name     string
	warnings []string
}

func readWorkload(ctx context.Context, r workloadRequest) (asked, error) {
	parsed, field := &manifest.Parsed{Workload: r.GetWorkload()}, "workload"
	switch hasManifest := r.GetManifest() != ""; {
	case hasManifest && parsed.Workload != nil:
		return asked{}, fleet.Invalid("manifest", "give either a workload or a manifest, not both")
	case hasManifest:
		var err error
		if parsed, err = manifest.Workload([]byte(r.GetManifest())); err != nil {
			return asked{}, fleet.Under("manifest", err)
		}
		field = "manifest"
	case parsed.Workload == nil:
		return asked{}, fleet.Invalid("workload", "a workload or a manifest is required")
	}
	namespace := cmp.Or(r.GetNamespace(), parsed.Namespace, fleet.DefaultNamespace)
	if err := checkNamespace(ctx, namespace); err != nil {
		return asked{}, err
	}
	workload, err := convert.Workload(namespace, parsed.Workload)
	return asked{workload: workload, name: parsed.Name, warnings: parsed.Warnings}, fleet.Under(field, err)
}

// withWarnings returns the request's warnings and then the solver's.
func (a asked) withWarnings(more []string) []string {
	if len(a.warnings) == 0 {
		return more
	}
	return slices.Concat(a.warnings, more)
}

func checkNodeNames(field string, names []string) error {
	_, err := convert.Each(field, names, MaxNamedNodes, func(name string) (string, error) { return name, convert.Name("", name) })
	return err
}

func selectorOf(text string) (fleet.Selector, error) {
	selector, err := convert.ParseSelector(text)
	return selector, fleet.Under("labelSelector", err)
}
