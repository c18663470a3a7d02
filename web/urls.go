package web

import (
	"encoding/base64"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

// section is an entry of the navigation bar.
type section struct {
	name, path string
	// perNamespace is set where every page shows a limited reader only its own namespaces.
	perNamespace bool
}

var (
	overviewSection     = section{"Overview", "/", false}
	mapSection          = section{"Fleet map", "/map", false}
	nodesSection        = section{"Nodes", "/nodes", false}
	reservationsSection = section{"Reservations", "/reservations", true}
	lineSection         = section{"Line", "/line", true}
	teamsSection        = section{"Teams", "/teams", true}
	maintenanceSection  = section{"Maintenance", "/maintenance", false}
	trySection          = section{"Try a placement", "/try", false}

	sections = []section{overviewSection, mapSection, nodesSection, reservationsSection, lineSection, teamsSection, maintenanceSection, trySection}
)

// address is a page's URL, from which links to its variants are made.
type address struct {
	path  string
	query url.Values
}

func addressOf(u *url.URL) address { return address{u.EscapedPath(), u.Query()} }

func (s section) address() address { return address{path: s.path} }

// with returns the address with one parameter changed. An empty value removes it.
func (a address) with(key, value string) address {
	query := url.Values{}
	maps.Copy(query, a.query)
	query.Set(key, value)
	maps.DeleteFunc(query, func(key string, _ []string) bool { return query.Get(key) == "" })
	return address{a.path, query}
}

func (a address) get(key string) string { return a.query.Get(key) }

func (a address) String() string {
	if len(a.query) == 0 {
		return a.path
	}
	return a.path + "?" + a.query.Encode()
}

func nodeAddress(name string) address { return address{path: "/nodes/" + url.PathEscape(name)} }

func nodeURL(name string) string { return nodeAddress(name).path }

func ownerURL(node string, owner fleet.Key) string {
	return nodeAddress(node).with("owner", owner.String()).String()
}

// reservationURL leads to the reservation that had a name at a revision. Zero is whichever has it last.
func reservationURL(key fleet.Key, revision int64) string {
	return address{path: "/reservations/" + url.PathEscape(key.Namespace) + "/" + url.PathEscape(key.Name)}.withRevision(revision).String()
}

// withRevision leaves out a zero.
func (a address) withRevision(revision int64) address {
	if revision == 0 {
		return a.with("revision", "")
	}
	return a.with("revision", strconv.FormatInt(revision, 10))
}

// revision reads a parameter that names one. It is zero where that is absent.
func (a address) revision(key string) (int64, error) {
	text := strings.TrimSpace(a.get(key))
	if text == "" {
		return 0, nil
	}
	revision, err := strconv.ParseInt(text, 10, 64)
	if err != nil || revision < 1 {
		return 0, fleet.Invalid(key, "%q is not a number from 1 up", text)
	}
	return revision, nil
}

// pastHolderURL leads to a node at the last revision at which this version of a reservation was there.
func pastHolderURL(node string, r *fleet.Reservation) string {
	revision := r.Revision
	if !r.Live() {
		revision--
	}
	return nodeAddress(node).with("owner", r.Key.String()).withRevision(revision).String()
}

// holderURL leads to a node with a reservation on it: as it is now, unless that has ended.
func holderURL(node string, r *fleet.Reservation) string {
	if r.Live() {
		return ownerURL(node, r.Key)
	}
	return pastHolderURL(node, r)
}

// workloadToken spells a workload for a URL.
func workloadToken(w *fleet.Workload) string {
	return base64.RawURLEncoding.EncodeToString([]byte(w.Encoded))
}

// withWorkload returns the address with the parameters that workload reads back.
func (a address) withWorkload(w *fleet.Workload) address {
	if w.Namespace != fleet.DefaultNamespace {
		a = a.with("namespace", w.Namespace)
	}
	return a.with("workload", workloadToken(w))
}

// workload returns nil where the address names none.
func (a address) workload() (*fleet.Workload, error) {
	if a.get("workload") == "" {
		return nil, nil
	}
	request := &pb.Workload{}
	encoded, err := base64.RawURLEncoding.DecodeString(a.get("workload"))
	if err != nil || proto.Unmarshal(encoded, request) != nil {
		return nil, fleet.Invalid("workload", "the link is damaged or cut short")
	}
	w, err := convert.Workload(a.get("namespace"), request)
	return w, fleet.Under("workload", err)
}

func tryURL(w *fleet.Workload) string { return trySection.address().withWorkload(w).String() }

func slotsMapURL(w *fleet.Workload) string {
	return mapSection.address().with("colour", string(bySlots)).withWorkload(w).String()
}

// memberOf returns a workload of one member of a group, without the rules that
// tie it to other members or to one named node. It is built from the request, so
// that a link can carry it, and is nil if the workload has no readable request.
func memberOf(w *fleet.Workload, group int) *fleet.Workload {
	groups := convert.WorkloadProto(w).GetGroups()
	if group >= len(groups) {
		return nil
	}
	g := groups[group]
	g.Name, g.Count, g.MinCount, g.Labels, g.NodeName = "", nil, nil, nil, ""
	g.Within, g.Slices, g.TopologySpreadConstraints, g.Spares = nil, nil, nil, 0
	if g.Affinity != nil {
		g.Affinity = &pb.Affinity{NodeAffinity: g.Affinity.NodeAffinity}
	}
	member, err := convert.Workload(fleet.DefaultNamespace, &pb.Workload{Groups: []*pb.Group{g}})
	if err != nil {
		return nil
	}
	return member
}

// commonMembers returns memberOf each common shape.
func commonMembers(mix fleet.Mix) []*fleet.Workload {
	var members []*fleet.Workload
	for _, d := range capacity.CommonShapes(mix) {
		if member := memberOf(d.Workload, d.Group); member != nil {
			members = append(members, member)
		}
	}
	return members
}
