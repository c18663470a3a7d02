package web

import (
	"fmt"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// A concern is something that needs an operator's attention.
type concern struct {
	tone, kind   string
	subject, url string
	text         string
	// when is zero for a state that lasts.
	when time.Time
}

// concernsOfKind is how many of one kind the overview lists.
const concernsOfKind = 3

// recentFor is how long a refusal or a drift stays on the overview.
const recentFor = time.Hour

func nodeConcerns(nodes []*fleet.NodeState) []concern {
	var concerns []concern
	for _, n := range nodes {
		concerns = append(concerns, concernsOf(n)...)
	}
	return concerns
}

func concernsOf(n *fleet.NodeState) []concern {
	var concerns []concern
	add := func(tone, kind, text string) {
		concerns = append(concerns, concern{tone: tone, kind: kind, subject: n.Name, url: nodeURL(n.Name), text: text})
	}
	if n.Status.Stale {
		add("bad", "Stale", "has stopped reporting: it takes no new work and frees nothing")
	} else if n.Unobserved() {
		add("warn", "Unobserved", "has not reported its kubelet's allocations since it booted")
	}
	for _, use := range n.Status.Foreign {
		add("warn", "Foreign use", "has "+use.ID+" in use without a reservation, by "+foreignWords(use))
	}
	for i, usable := range n.Supply.Usable {
		device := &n.Machine.Devices[i]
		if !usable && (device.Unhealthy || slices.Contains(n.Operator.Unhealthy, device.DeviceRef)) {
			add("bad", "Unhealthy", fmt.Sprintf("has an unhealthy device, %s, which is not handed out", device.ID))
		}
	}
	return concerns
}

func degradedConcern(r *fleet.Reservation) concern {
	m := r.Members[slices.IndexFunc(r.Members, func(m *fleet.Member) bool { return len(m.Degraded) > 0 })]
	return concern{tone: "bad", kind: "Degraded", subject: shortKey(r.Key), url: reservationURL(r.Key), text: "on " + m.Node + ": " + m.Degraded[0].Text(nil)}
}

// recentRefusals keeps the latest refusal of each name that has not been granted since.
func recentRefusals(all []ledger.Refusal, snap *ledger.Snapshot) []ledger.Refusal {
	var recent []ledger.Refusal
	for _, refusal := range all {
		r := snap.Reservation(refusal.Key)
		granted := r != nil && r.Created.After(refusal.Time)
		repeated := slices.ContainsFunc(recent, func(newer ledger.Refusal) bool { return newer.Key == refusal.Key })
		if !granted && !repeated && time.Since(refusal.Time) < recentFor {
			recent = append(recent, refusal)
		}
	}
	return recent
}

func refusalConcern(r ledger.Refusal) concern {
	c := concern{tone: "warn", kind: "Refused", subject: shortKey(r.Key), url: tryURL(r.Workload), when: r.Time}
	c.text = "found no room for " + describeWorkload(r.Workload)
	if ledger.ReasonOf(r.Err) == ledger.ReasonQuotaExceeded {
		c.text = r.Err.Error()
	}
	return c
}

func driftConcern(d ledger.Drift) concern {
	return concern{tone: "warn", kind: "Drift", subject: shortKey(d.Key), url: ownerURL(d.Node, d.Key), text: "on " + d.Node + ": " + d.Message, when: d.Time}
}

// moreURLs leads from a kind of concern to a page that lists them all.
var moreURLs = map[string]string{
	"Stale":       "/map?state=attention",
	"Unobserved":  "/map?state=attention",
	"Foreign use": "/map?state=attention",
	"Unhealthy":   "/map?state=attention",
	"Degraded":    "/reservations?state=degraded",
}

// abridged groups concerns by kind, and sums up all but the first few of each.
func abridged(concerns []concern) []concern {
	var kinds []string
	byKind := map[string][]concern{}
	for _, c := range concerns {
		if byKind[c.kind] == nil {
			kinds = append(kinds, c.kind)
		}
		byKind[c.kind] = append(byKind[c.kind], c)
	}
	var shown []concern
	for _, kind := range kinds {
		all := byKind[kind]
		shown = append(shown, all[:min(len(all), concernsOfKind)]...)
		if more := len(all) - concernsOfKind; more > 0 {
			shown = append(shown, concern{tone: all[0].tone, kind: kind, subject: "and " + number(more) + " more", url: moreURLs[kind]})
		}
	}
	return shown
}
