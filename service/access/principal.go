// Package access decides who a caller is and what it may do.
//
// A caller proves itself with a client certificate or a bearer token, and is
// then a Principal with one role. Where neither is configured, the kernel says
// which user of the machine is calling. Certificates, authorities and tokens come from
// files, which are read again as they change; a file that has become unusable
// is logged, and the last good content keeps serving. No error or log line of
// this package contains a secret.
package access

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// Role says what kind of thing a caller may do.
type Role string

// The roles.
const (
	Admin Role = "admin"
	// Viewer reads.
	Viewer Role = "viewer"
	// Scheduler also reserves and releases.
	Scheduler Role = "scheduler"
	// User does so only for its own reservations.
	User Role = "user"
	// Agent reports its own node, and ends the reservations of "topoplace run" there.
	Agent Role = "agent"
	// None may do nothing. Giving it to a name revokes that name's certificates.
	None Role = "none"
)

// Principal is a caller whose credentials have been checked. It is immutable.
type Principal struct {
	// Name is recorded with every change.
	Name string
	Role Role
	// Namespaces limits a viewer, scheduler or user. Empty is every namespace.
	Namespaces []string
	// Nodes are an agent's nodes, as patterns for path.Match. Empty is the node called Name.
	Nodes []string
	// Local marks a user of the machine of a server that has no authentication.
	Local bool `json:",omitempty"`
}

// Anonymous is the admin of a server that has no authentication: root, the server's
// own user, and any caller on an address that was opened to other machines.
var Anonymous = &Principal{Name: "anonymous", Role: Admin}

// Check refuses a principal whose limits would have no effect on its role.
func (p *Principal) Check() error {
	if err := convert.Text("name", p.Name); err != nil {
		return err
	}
	if err := convert.OneOf("role", p.Role, Admin, Viewer, Scheduler, User, Agent, None); err != nil {
		return err
	}
	switch {
	case p.Name == "":
		return fleet.Invalid("name", "is required")
	case p.Name == Anonymous.Name || p.Name == "system":
		return fleet.Invalid("name", "%q is kept for the server's own use", p.Name)
	case len(p.Namespaces) > 0 && (p.Role == Admin || p.Role == Agent):
		return fleet.Invalid("namespaces", "cannot limit an %s", p.Role)
	case len(p.Nodes) > 0 && p.Role != Agent && p.Role != None:
		return fleet.Invalid("nodes", "limits only an agent")
	}
	for _, namespace := range p.Namespaces {
		if err := convert.Name("namespaces", namespace); err != nil {
			return err
		}
	}
	for _, pattern := range p.Nodes {
		if _, err := path.Match(pattern, ""); err != nil {
			return fleet.Invalid("nodes", "%q is not a pattern such as gpu-*", pattern)
		}
	}
	return nil
}

// Equal reports whether both have the same name and rights.
func (p *Principal) Equal(other *Principal) bool {
	return p.Name == other.Name && p.Role == other.Role && slices.Equal(p.Namespaces, other.Namespaces) && slices.Equal(p.Nodes, other.Nodes)
}

// Rule says who, besides an admin, may make one kind of call.
type Rule struct {
	Roles []Role
	// AllNamespaces is set on calls that cannot keep to some namespaces.
	AllNamespaces bool
}

// Rules that RPCs and pages share.
var (
	// AdminsOnly admits nobody else.
	AdminsOnly = Rule{}
	// Anyone admits every caller that has a role.
	Anyone = Rule{Roles: []Role{Viewer, Scheduler, User, Agent}}
	// ReadAll admits those who may read the whole fleet.
	ReadAll = Rule{Roles: []Role{Viewer, Scheduler, User}, AllNamespaces: true}
	// ScheduleAll admits those who may reserve in any namespace.
	ScheduleAll = Rule{Roles: []Role{Scheduler}, AllNamespaces: true}
)

// May returns a *DeniedError unless the rule admits the principal.
func (p *Principal) May(action string, rule Rule) error {
	switch {
	case p.Role == Admin:
		return nil
	case !slices.Contains(rule.Roles, p.Role):
		return p.Deny("may not use %s", action)
	case rule.AllNamespaces && p.Limited():
		return p.Deny("is limited to some namespaces, and may not use %s, which covers them all", action)
	}
	return nil
}

// Limited reports whether the principal is kept to some namespaces.
func (p *Principal) Limited() bool { return len(p.Namespaces) > 0 }

// InNamespace reports whether the principal may use a namespace.
func (p *Principal) InNamespace(namespace string) bool {
	return !p.Limited() || slices.Contains(p.Namespaces, namespace)
}

// MayUseNamespace returns a *DeniedError for a namespace that the principal may not use.
func (p *Principal) MayUseNamespace(namespace string) error {
	if p.InNamespace(namespace) {
		return nil
	}
	return p.Deny("may not use namespace %q, only %s", namespace, strings.Join(p.Namespaces, ", "))
}

// OnNode reports whether the principal may act on a node. Only agents are limited.
func (p *Principal) OnNode(node string) bool {
	if p.Role != Agent || len(p.Nodes) == 0 {
		return p.Role != Agent || node == p.Name
	}
	return slices.ContainsFunc(p.Nodes, func(pattern string) bool {
		matched, err := path.Match(pattern, node)
		return err == nil && matched
	})
}

// DeniedError reports that a known caller asked for more than it may.
type DeniedError struct{ message string }

func (e *DeniedError) Error() string { return e.message }

// Deny returns a *DeniedError whose message begins with the principal.
func (p *Principal) Deny(format string, args ...any) error {
	return &DeniedError{fmt.Sprintf("%q (role %s) ", p.Name, p.Role) + fmt.Sprintf(format, args...)}
}

type contextKey struct{}

// NewContext returns a context that carries the caller.
func NewContext(ctx context.Context, p *Principal) context.Context {
	return context.WithValue(ctx, contextKey{}, p)
}

// FromContext returns the caller. A context without one gives a principal that may do nothing.
func FromContext(ctx context.Context) *Principal {
	if p, ok := ctx.Value(contextKey{}).(*Principal); ok {
		return p
	}
	return &Principal{Name: "unknown", Role: None}
}
