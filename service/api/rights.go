package api

import (
	"context"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

// The sources that a caller can give a reservation.
const (
	sourceRun   = "run"
	sourceSlurm = "slurm"
)

func checkSource(source string) error {
	if source == "" {
		return nil
	}
	return convert.OneOf("source", source, sourceRun, sourceSlurm)
}

// callerOf names the caller to the ledger, and keeps it to the reservations that it may change.
func callerOf(ctx context.Context) ledger.Caller {
	p := access.FromContext(ctx)
	if p.Role == access.Admin {
		return ledger.Caller{Name: p.Name}
	}
	return ledger.Caller{Name: p.Name, Allow: func(r *fleet.Reservation) error { return mayChange(p, r) }}
}

func mayChange(p *access.Principal, r *fleet.Reservation) error {
	elsewhere := func(m *fleet.Member) bool { return !p.OnNode(m.Node) }
	switch {
	case p.Role == access.User && r.Creator != p.Name:
		return p.Deny("may change only its own reservations, and %s belongs to %q", r.Key, r.Creator)
	case p.Role == access.Agent && !rightsOf(p).AllowsReservation(r):
		return errNotOnNode
	case p.Role == access.Agent && (r.Manager != sourceRun || slices.ContainsFunc(r.Members, elsewhere)):
		return p.Deny(`may end only what "topoplace run" reserved on its own node, which %s is not`, r.Key)
	}
	return p.MayUseNamespace(r.Namespace)
}

// errNotOnNode is also an agent's answer for a reservation that does not exist, so that it cannot try out names.
var errNotOnNode = Errorf(pb.ErrorReason_NOT_FOUND, "no such reservation is known on this agent's nodes")

func hideAbsence(ctx context.Context, err error) error {
	if err != nil && access.FromContext(ctx).Role == access.Agent && ledger.ReasonOf(err) == ledger.ReasonNotFound {
		return errNotOnNode
	}
	return err
}

// rightsOf returns what a caller may read.
func rightsOf(p *access.Principal) history.Rights {
	switch {
	case p.Role == access.Agent:
		return history.Rights{Nodes: p.OnNode}
	case p.Limited():
		return history.Rights{Namespaces: p.InNamespace}
	}
	return history.Rights{}
}

// visibleTo tells the namespaces whose reservations an answer may name. It is nil for a caller who may see them all.
func visibleTo(ctx context.Context) func(namespace string) bool {
	return rightsOf(access.FromContext(ctx)).Namespaces
}

// checkPodTerms keeps a limited caller's affinity and anti-affinity to its own namespaces.
// A term that reached further would read others' labels, or shut their work out of the fleet.
func checkPodTerms(ctx context.Context, w *fleet.Workload) error {
	p := access.FromContext(ctx)
	if !p.Limited() {
		return nil
	}
	for i := range w.Groups {
		rules := &w.Groups[i].PodRules
		for _, term := range slices.Concat(rules.Affinity, rules.AntiAffinity, rules.PreferredAffinity, rules.PreferredAntiAffinity) {
			if !term.NamespaceSelector.Nothing {
				return p.Deny("is limited to some namespaces, so the affinity of group %q must list them instead of a namespaceSelector", w.Groups[i].Name)
			}
			for _, namespace := range term.Namespaces {
				if !p.InNamespace(namespace) {
					return p.Deny("may not use namespace %q, which the affinity of group %q names", namespace, w.Groups[i].Name)
				}
			}
		}
	}
	return nil
}

// checkNode checks a node's name, and keeps an agent to its own.
func checkNode(ctx context.Context, name string) error {
	if err := convert.Name("name", name); err != nil {
		return err
	}
	if p := access.FromContext(ctx); !p.OnNode(name) {
		return p.Deny("is not the agent of node %q", name)
	}
	return nil
}

// checkNamespace checks a namespace's name, and that the caller may use it.
func checkNamespace(ctx context.Context, namespace string) error {
	if err := convert.Name("namespace", namespace); err != nil {
		return err
	}
	return access.FromContext(ctx).MayUseNamespace(namespace)
}

// checkNamespaceFilter is checkNamespace where empty means all that the caller may read.
func checkNamespaceFilter(ctx context.Context, namespace string) error {
	if namespace == "" {
		return nil
	}
	return checkNamespace(ctx, namespace)
}

// naming is any request that names a reservation.
type naming interface {
	GetNamespace() string
	GetName() string
}

// guarded is one that can also give its uid.
type guarded interface {
	naming
	GetUid() string
}

func keyOf(ctx context.Context, r naming) (fleet.Key, error) {
	key, err := convert.Key(r.GetNamespace(), r.GetName())
	if err != nil {
		return key, err
	}
	return key, access.FromContext(ctx).MayUseNamespace(key.Namespace)
}

func refOf(ctx context.Context, r guarded) (ledger.Ref, error) {
	key, err := keyOf(ctx, r)
	if err != nil {
		return ledger.Ref{}, err
	}
	return ledger.Ref{Key: key, UID: r.GetUid()}, convert.Text("uid", r.GetUid())
}

func isUser(ctx context.Context) bool { return access.FromContext(ctx).Role == access.User }
