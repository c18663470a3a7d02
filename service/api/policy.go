package api

import "github.com/topoplace/topoplace/service/access"

// Who may make a call, besides an admin. Handlers narrow these to the caller's
// namespaces, own reservations or own node.
var (
	admins     = access.Rule{}
	agents     = access.Rule{Roles: []access.Role{access.Agent}}
	readers    = access.Rule{Roles: []access.Role{access.Viewer, access.Scheduler, access.User}}
	reservers  = access.Rule{Roles: []access.Role{access.Scheduler, access.User}}
	releasers  = access.Rule{Roles: []access.Role{access.Scheduler, access.User, access.Agent}}
	schedulers = access.Rule{Roles: []access.Role{access.Scheduler}}
)

// load is a kind of call that has its own limit on calls in flight, so that a
// flood of one kind does not shed another.
type load int

const (
	ordinary load = iota
	// reporting keeps nodes from going stale while schedulers overload the server.
	reporting
	// bulk calls work through the whole fleet, or a large manifest.
	bulk
	watching
	loads
)

func (l load) String() string { return [...]string{"ordinary", "reporting", "bulk", "watching"}[l] }

type callPolicy struct {
	rule access.Rule
	load load
}

// policy has a row for every RPC. NewGate refuses to start without one.
var policy = map[string]callPolicy{
	"ReportNode":            {agents, reporting},
	"Heartbeat":             {agents, reporting},
	"ReportAllocations":     {agents, reporting},
	"UpdateNode":            {admins, ordinary},
	"GetNode":               {access.Anyone, ordinary},
	"ListNodes":             {readers, bulk},
	"DeleteNode":            {admins, ordinary},
	"ListNodeVersions":      {readers, bulk},
	"CompareNodeVersions":   {readers, ordinary},
	"Import":                {admins, bulk},
	"Place":                 {readers, ordinary},
	"Reserve":               {reservers, ordinary},
	"Confirm":               {reservers, ordinary},
	"Renew":                 {reservers, ordinary},
	"Resize":                {reservers, ordinary},
	"Observe":               {schedulers, ordinary},
	"Release":               {releasers, ordinary},
	"GetReservation":        {access.Anyone, ordinary},
	"ListReservations":      {access.Anyone, ordinary},
	"GetReservationHistory": {readers, ordinary},
	"Watch":                 {access.Anyone, watching},
	"GetCapacity":           {readers, bulk},
	"GetFragmentation":      {readers, bulk},
	"PlanRepack":            {access.ReadAll, bulk},
	"SetQuota":              {admins, ordinary},
	"ListQuotas":            {readers, ordinary},
	"DeleteQuota":           {admins, ordinary},
	"GetStatus":             {access.Anyone, ordinary},
	"Backup":                {admins, bulk},
	"Resume":                {admins, ordinary},
}
