package gang

const (
	// budgetSteps is what one request may spend. A step is about one call of the solver.
	budgetSteps = 400_000
	// explainSteps of them are kept back, so that a search that gives up can still say how far it got.
	explainSteps = 40_000
	// retrySteps is the least that a retry costs, which bounds how often a request is retried.
	retrySteps = budgetSteps / 64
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
}

// NewBudget returns the budget of one request.
func NewBudget() *Budget { return &Budget{left: budgetSteps} }

// Spent reports whether no further search is allowed.
func (b *Budget) Spent() bool { return b.left <= explainSteps }

// Retry pays for solving again after a conflict, and reports whether that was still allowed.
func (b *Budget) Retry() bool {
	allowed := !b.Spent()
	b.left -= retrySteps
	return allowed
}
