package ledgertest

import (
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/scheduler"
)

// drain is "drain NODE... | in=DURATION".
func (c *call) drain() (string, error) {
	return "", ErrorOf(c.DrainNodes(c.Ctx, Alice, c.subjects[:len(c.subjects)-1], "", time.Now().Add(c.duration("in"))))
}

// concerned gives a reservation's eviction, with the members that it names and the places that are held for them.
func (c *call) concerned() (string, error) {
	r, err := c.GetReservation(c.Ctx, c.ref())
	if err != nil || r.Eviction == nil {
		return "", err
	}
	text := string(r.Eviction.Reason) + " " + spellMembers(r.EvictedMembers())
	if len(r.Eviction.To) > 0 {
		text += " to " + spellMembers(r.Eviction.To)
	}
	return text, nil
}

// applyRepack is "apply | WORKLOAD | OPTIONS" or "apply WAITER | | OPTIONS". It lists the moves.
func (c *call) applyRepack() (string, error) {
	ask := scheduler.RepackRequest{
		For: Key(c.name()), Goal: capacity.Goal{Slots: c.number("slots")}, Parallel: c.number("parallel"),
		Timeout: c.duration("timeout"), Keep: c.duration("keep"), ValidateOnly: c.has("dry"),
	}
	if c.spec != "" {
		ask.Workload = Job("", c.spec)
	}
	answer, err := c.ApplyRepack(c.Ctx, Alice, capacity.NewAnalyzer(), ask)
	if err != nil || answer.Repack == nil {
		return "nothing", err
	}
	return joined(answer.Repack.Moves, " ", func(m fleet.PlannedMove) string { return m.From.Owner.Name + ">" + m.To.Node }), nil
}

// repacks gives each applied plan's state and cause, and the states of its moves.
func (c *call) repacks() (string, error) {
	return joined(Must(c.Snapshot(c.Ctx)).Repacks(), "; ", func(p *fleet.Repack) string {
		words := strings.Fields(string(p.State) + " " + string(p.Cause))
		for i := range p.Moves {
			words = append(words, string(p.MoveState(i)))
		}
		return strings.Join(words, " ")
	}), nil
}

// cancelRepack cancels the newest plan.
func (c *call) cancelRepack() (string, error) {
	plans := Must(c.Snapshot(c.Ctx)).Repacks()
	return "", ErrorOf(c.CancelRepack(c.Ctx, Alice, plans[len(plans)-1].Name()))
}
