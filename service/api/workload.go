package api

import (
	"cmp"
	"context"
	"slices"
	"time"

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
	workload  *fleet.Workload
	name      string
	timeLimit time.Duration
	warnings  []string
}

func readWorkload(ctx context.Context, r workloadRequest) (asked, error) {
	parsed, field := &manifest.Parsed{Workload: r.GetWorkload()}, "workload"
	switch hasManifest := r.GetManifest() != ""; {
	case hasManifest && parsed.Workload != nil:
		return asked{}, fleet.Invalid("manifest", "give either a workload or a manifest, not both")
	case hasManifest:
		read, err := manifest.Workload([]byte(r.GetManifest()))
		if err != nil {
			return asked{}, fleet.Under("manifest", err)
		}
		parsed, field = read, "manifest"
	case parsed.Workload == nil:
		return asked{}, fleet.Invalid("workload", "a workload or a manifest is required")
	}
	namespace := cmp.Or(r.GetNamespace(), parsed.Namespace, fleet.DefaultNamespace)
	workload, err := compileFor(ctx, namespace, field, parsed.Workload)
	return asked{workload: workload, name: parsed.Name, timeLimit: parsed.TimeLimit, warnings: parsed.Warnings}, err
}

// compileFor is how every caller's workload is compiled. It keeps the workload to the caller's namespaces.
func compileFor(ctx context.Context, namespace, field string, request *pb.Workload) (*fleet.Workload, error) {
	if err := checkNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	workload, err := convert.Workload(namespace, request)
	if err != nil {
		return nil, fleet.Under(field, err)
	}
	return workload, checkPodTerms(ctx, workload)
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
