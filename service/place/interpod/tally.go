package interpod

const pageSize = 64

// tally counts members by domain. It is paged, because a tally by host name
// has as many domains as the fleet has nodes and usually touches few of them.
type tally struct {
	domains *Domains
	pages   []*[pageSize]int32
	// having[c-1] is the number of domains with exactly c members. Its last entry is not zero.
	having   []int32
	occupied int
}

func (t *tally) add(slot int, delta int32) {
	domain := t.domains.Of(slot)
	if domain == NoDomain {
		return
	}
	page := domain / pageSize
	if page >= len(t.pages) {
		t.pages = append(t.pages, make([]*[pageSize]int32, page+1-len(t.pages))...)
	}
	if t.pages[page] == nil {
		t.pages[page] = new([pageSize]int32)
	}
	count := &t.pages[page][domain%pageSize]
	t.note(*count, -1)
	*count += delta
	t.note(*count, +1)
	for len(t.having) > 0 && t.having[len(t.having)-1] == 0 {
		t.having = t.having[:len(t.having)-1]
	}
}

func (t *tally) note(count, delta int32) {
	if count == 0 {
		return
	}
	for int(count) > len(t.having) {
		t.having = append(t.having, 0)
	}
	t.having[count-1] += delta
	t.occupied += int(delta)
}

// at returns the count in a node's domain, and whether the node has one.
func (t *tally) at(slot int) (count int, inDomain bool) {
	domain := t.domains.Of(slot)
	if domain == NoDomain {
		return 0, false
	}
	if page := domain / pageSize; page < len(t.pages) && t.pages[page] != nil {
		return int(t.pages[page][domain%pageSize]), true
	}
	return 0, true
}

// most returns the count in the fullest domain.
func (t *tally) most() int { return len(t.having) }

// least returns the count in the emptiest of so many domains.
func (t *tally) least(domains int) int {
	if t.occupied < domains {
		return 0
	}
	for i, n := range t.having {
		if n > 0 {
			return i + 1
		}
	}
	return 0
}
