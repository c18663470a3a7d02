package fleet

// Quota says how much of the fleet a namespace may hold, and how much it can count on.
type Quota struct {
	Namespace string
	// Hard is a map because a cap of zero differs from none.
	Hard map[string]int64
	// Guaranteed is what it can always get back from those that borrow it.
	Guaranteed map[string]int64
	// Weight is its share of the rest. Zero counts as 1.
	Weight int32
	// MaxPriority is the most that a user's priority counts for against anyone else's work.
	MaxPriority int32
}
