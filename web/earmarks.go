package web

import (
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// An earmark is the room that is kept on one node: for a waiter, or by an applied plan.
type earmark struct {
	// owner is the waiter's NAMESPACE/NAME or the plan's name, and name is the last part of that.
	owner, name, url string
	// members are as they are planned there.
	members []*fleet.Member
	// waiter is nil for a plan's.
	waiter *waiter
}

// earmarks is by node. Those of plans are first, and then those of waiters in the order of the line.
type earmarks map[string][]earmark

func (d *Dashboard) earmarks(snap *ledger.Snapshot) earmarks {
	line, all := d.config.Backend.Line(), earmarks{}
	add := func(e earmark, planned []*fleet.Member) {
		byNode := map[string][]*fleet.Member{}
		for _, m := range planned {
			byNode[m.Node] = append(byNode[m.Node], m)
		}
		for node, members := range byNode {
			e.members = members
			all[node] = append(all[node], e)
		}
	}
	for _, plan := range snap.Kept().Plans() {
		add(earmark{owner: plan.Name(), name: plan.Name(), url: planURL(plan)}, plan.KeptPlaces())
	}
	for _, claim := range line.Claims {
		// The line's status can lag behind the snapshot.
		r := snap.Reservation(claim.Owner)
		if r == nil || r.State != fleet.Waiting {
			continue
		}
		if w := (&waiter{r, line.StandingOf(r)}); w.Earmark != nil {
			add(earmark{owner: claim.Owner.String(), name: r.Name, url: w.url(), waiter: w}, w.Earmark.Members)
		}
	}
	return all
}

func earmarkMapURL(owner string) string { return mapSection.address().with("earmark", owner).String() }
