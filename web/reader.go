package web

import (
	"context"

	"github.com/a-h/templ"

	"github.com/topoplace/topoplace/service/access"
)

// isLimited reports whether the reader is kept to some namespaces.
func isLimited(ctx context.Context) bool { return access.FromContext(ctx).Limited() }

// visibleTo tells the namespaces whose reservations a page may name.
func visibleTo(ctx context.Context) func(namespace string) bool {
	return access.FromContext(ctx).InNamespace
}

// fleetLink is the href of a link to a page that shows every namespace. For a limited reader it is none, which leaves plain text.
func fleetLink(ctx context.Context, url string) templ.Attributes {
	if isLimited(ctx) {
		return nil
	}
	return templ.Attributes{"href": url}
}
