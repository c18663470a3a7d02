package access

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
)

// A client certificate's common name is the principal's name. Its organization
// and units carry the rest under these prefixes, so that an authority's
// certificates for other purposes grant nothing here.
const (
	rolePrefix      = "topoplace:"
	namespacePrefix = "namespace:"
	nodePrefix      = "node:"
)

// Subject returns the subject of a client certificate for the principal.
func (p *Principal) Subject() pkix.Name {
	name := pkix.Name{CommonName: p.Name, Organization: []string{rolePrefix + string(p.Role)}}
	for _, namespace := range p.Namespaces {
		name.OrganizationalUnit = append(name.OrganizationalUnit, namespacePrefix+namespace)
	}
	for _, node := range p.Nodes {
		name.OrganizationalUnit = append(name.OrganizationalUnit, nodePrefix+node)
	}
	return name
}

// FromSubject is the inverse of Principal.Subject.
func FromSubject(subject pkix.Name) (*Principal, error) {
	roles := withPrefix(subject.Organization, rolePrefix)
	if len(roles) != 1 {
		return nil, errors.New("its subject needs one organization such as O=topoplace:viewer, or its name an entry in the access file")
	}
	p := &Principal{
		Name: subject.CommonName, Role: Role(roles[0]),
		Namespaces: withPrefix(subject.OrganizationalUnit, namespacePrefix), Nodes: withPrefix(subject.OrganizationalUnit, nodePrefix),
	}
	if err := p.Check(); err != nil {
		return nil, fmt.Errorf("in its subject, %w", err)
	}
	return p, nil
}

func withPrefix(values []string, prefix string) []string {
	var found []string
	for _, value := range values {
		if rest, ok := strings.CutPrefix(value, prefix); ok {
			found = append(found, rest)
		}
	}
	return found
}
