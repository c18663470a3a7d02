package web

import (
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// An alert is one line under "Needs attention".
type alert struct {
	alertKind
	subject, url string
	// text continues a sentence that starts with the subject.
	text string
	// when is zero for a state that lasts.
	when time.Time
}

type alertKind struct {
	tone, label string
	// listURL is a page that lists all alerts of the kind, where there is one.
	listURL string
}

const (
	// alertsPerKind is how many of one kind the overview lists.
	alertsPerKind = 3
	// recentFor is how long a refusal or a drift stays on the overview.
	recentFor = time.Hour
)

func nodeAlerts(n *fleet.Node) []alert {
	var alerts []alert
	add := func(tone, label, text string) {
		alerts = append(alerts, alert{alertKind: alertKind{tone, label, "/map?state=attention"}, subject: n.Name, url: nodeURL(n.Name), text: text})
	}
	for _, p := range capacity.Problems(n) {
		switch p.Kind {
		case capacity.Stale:
			add("bad", "Stale", "has stopped reporting: it takes no new work and frees nothing")
		case capacity.NotReady:
			add("bad", "NotReady", "is not ready or cannot be reached, according to its cluster")
		case capacity.Unobserved:
			add("warn", "Unobserved", "has not reported its kubelet's allocations since it booted")
		case capacity.ForeignUse:
			add("warn", "Foreign use", "has "+p.Foreign.ID+" in use without a reservation, by "+foreignWords(p.Foreign))
		case capacity.UnhealthyDevice:
			add("bad", "Unhealthy", "has an unhealthy device, "+p.Device.ID+", which is not handed out")
		}
	}
	return alerts
}

func degradedAlert(r *fleet.Reservation) alert {
	m := r.Members[slices.IndexFunc(r.Members, func(m *fleet.Member) bool { return len(m.Degraded) > 0 })]
	kind := alertKind{"bad", "Degraded", "/reservations?state=degraded"}
	return alert{alertKind: kind, subject: shortKey(r.Key), url: reservationURL(r.Key, r.CreateRevision), text: "on " + m.Node + ": " + m.Degraded[0].Text(nil)}
}

func evictionAlert(r *fleet.Reservation) alert {
	kind := alertKind{"warn", "Eviction", lineSection.path}
	return alert{kind, shortKey(r.Key), reservationURL(r.Key, r.CreateRevision), "is " + demandWords(r) + ": " + evictionWords(r.Eviction), r.Eviction.Since}
}

func refusalAlert(r scheduler.Refusal) alert {
	text := "found no room for " + describeWorkload(r.Workload)
	if ledger.ReasonOf(r.Err) == ledger.ReasonQuotaExceeded {
		text = r.Err.Error()
	}
	return alert{alertKind{tone: "warn", label: "Refused"}, shortKey(r.Key), tryURL(r.Workload), text, r.Time}
}

func driftAlert(d pods.Drift) alert {
	return alert{alertKind{tone: "warn", label: "Drift"}, shortKey(d.Key), ownerURL(d.Node, d.Key), "on " + d.Node + ": " + d.Message, d.Time}
}

// fleetAlerts groups all alerts by kind, and counts all but the first few of each.
func fleetAlerts(snap *ledger.Snapshot, refusals []scheduler.Refusal, drifts []pods.Drift) []alert {
	var kinds []alertKind
	byKind := map[alertKind][]alert{}
	add := func(alerts ...alert) {
		for _, a := range alerts {
			if byKind[a.alertKind] == nil {
				kinds = append(kinds, a.alertKind)
			}
			byKind[a.alertKind] = append(byKind[a.alertKind], a)
		}
	}
	for _, n := range snap.Nodes {
		add(nodeAlerts(n.Node)...)
	}
	for r := range snap.Reservations() {
		if r.Degraded() {
			add(degradedAlert(r))
		}
	}
	for _, plan := range snap.Repacks() {
		if plan.State == fleet.RepackFailed && time.Since(plan.Since) < recentFor {
			add(alert{alertKind{"bad", "Plan failed", maintenanceSection.path}, plan.Name(), planURL(plan), "gave up: " + plan.Text(), plan.Since})
		}
	}
	for r := range snap.Evicted() {
		add(evictionAlert(r))
	}
	for _, refusal := range refusals {
		add(refusalAlert(refusal))
	}
	for _, drift := range drifts {
		if time.Since(drift.Time) < recentFor {
			add(driftAlert(drift))
		}
	}
	var shown []alert
	for _, kind := range kinds {
		all := byKind[kind]
		shown = append(shown, all[:min(len(all), alertsPerKind)]...)
		if more := len(all) - alertsPerKind; more > 0 {
			shown = append(shown, alert{alertKind: kind, subject: "and " + number(more) + " more", url: kind.listURL})
		}
	}
	return shown
}
