package api

import (
	"context"
	"slices"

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
	case p.Role == access.Agent && (r.Manager != sourceRun || len(r.Members) == 0 || slices.ContainsFunc(r.Members, elsewhere)):
		return p.Deny(`may end only what "topoplace run" reserved on its own node, which %s is not`, r.Key)
	}
	return p.MayUseNamespace(r.Namespace)
}

// rightsOf returns what the caller may read.
func rightsOf(ctx context.Context) history.Rights {
	switch p := access.FromContext(ctx); {
	case p.Role == access.Agent:
		return history.Rights{Nodes: p.OnNode}
	case len(p.Namespaces) > 0:
		return history.Rights{Namespaces: p.InNamespace}
	}
	return history.Rights{}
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
