package fleet

// Quota caps what a namespace may hold.
type Quota struct {
	Namespace string
	// Hard is a map because a cap of zero differs from none.
	Hard map[string]int64
}
