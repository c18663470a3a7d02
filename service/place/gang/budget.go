package gang

import "github.com/topoplace/topoplace/service/place/index"

const (
	// budgetSteps is what one request may spend. A step is about one call of the solver.
	budgetSteps = 400_000
	// explainSteps of them are kept back, so that a search that gives up can still say how far it got.
	explainSteps = 40_000
	// retrySteps is the least that a retry costs, which bounds how often a request is retried.
	retrySteps = budgetSteps / 64
	// rearrangeSteps is what an elastic group may spend on moving the others to make room for more of its own.
	rearrangeSteps = budgetSteps / 64
	// nodesPerStep is how many nodes can be read, without solving them, for the price of one step.
	nodesPerStep = 32
)

// Budget bounds all the searching that one request does, over all its calls.
//
// It is charged for the members tried and the nodes in question, never for the
// work that a cache spared or did not, so a warm fleet gives up exactly where a
// cold one does. It is not safe for concurrent use.
type Budget struct {
	left int
	// floor is what the work in hand must leave.
	floor int
}

// NewBudget returns the budget of one request.
func NewBudget() *Budget { return &Budget{left: budgetSteps, floor: explainSteps} }

// Spent reports whether no further search is allowed.
func (b *Budget) Spent() bool { return b.left <= b.floor }

// Available returns the steps that may still be spent.
func (b *Budget) Available() int { return max(0, b.left-b.floor) }

// Spend takes steps, and reports whether any were left to take.
func (b *Budget) Spend(steps int) bool {
	if b.Spent() {
		return false
	}
	b.left -= steps
	return true
}

// Cap allows at most so many more steps, until the function that it returns is called.
func (b *Budget) Cap(steps int) (lift func()) {
	floor := b.floor
	b.floor = max(floor, b.left-steps)
	return func() { b.floor = floor }
}

// Retry pays for solving again after a conflict, and reports whether that was still allowed.
func (b *Budget) Retry() bool { return b.Spend(retrySteps) }

// pickSteps is the price of picking the best node of a scope. It is bounded so
// that the largest gang can be placed on the largest fleet.
func pickSteps(in index.Scope) int { return 1 + min(4, len(in)/(8*nodesPerStep)) }
