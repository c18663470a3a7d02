package interpod

const pageSize = 64

// domainCounts counts members by domain. It is paged, because a count by host name
// has as many domains as the fleet has nodes and usually touches few of them.
type domainCounts struct {
	domains *Domains
	pages   []*[pageSize]int32
	// having[c-1] is the number of domains with exactly c members. Its last entry is not zero.
	having []int32
	// occupied counts the domains that have a member, and total the members in them.
	occupied, total int
}

func (c *domainCounts) add(slot int, delta int32) {
	domain := c.domains.Of(slot)
	if domain == NoDomain {
		return
	}
	page := domain / pageSize
	if page >= len(c.pages) {
		c.pages = append(c.pages, make([]*[pageSize]int32, page+1-len(c.pages))...)
	}
	if c.pages[page] == nil {
		c.pages[page] = new([pageSize]int32)
	}
	count := &c.pages[page][domain%pageSize]
	c.note(*count, -1)
	*count += delta
	c.total += int(delta)
	c.note(*count, +1)
	for len(c.having) > 0 && c.having[len(c.having)-1] == 0 {
		c.having = c.having[:len(c.having)-1]
	}
}

func (c *domainCounts) note(count, delta int32) {
	if count == 0 {
		return
	}
	for int(count) > len(c.having) {
		c.having = append(c.having, 0)
	}
	c.having[count-1] += delta
	c.occupied += int(delta)
}

// at returns the count in a node's domain, and whether the node has one.
func (c *domainCounts) at(slot int) (count int, inDomain bool) {
	domain := c.domains.Of(slot)
	if domain == NoDomain {
		return 0, false
	}
	if page := domain / pageSize; page < len(c.pages) && c.pages[page] != nil {
		return int(c.pages[page][domain%pageSize]), true
	}
	return 0, true
}

// most returns the count in the fullest domain.
func (c *domainCounts) most() int { return len(c.having) }

// least returns the count in the emptiest of so many domains.
func (c *domainCounts) least(domains int) int {
	if c.occupied < domains {
		return 0
	}
	for i, n := range c.having {
		if n > 0 {
			return i + 1
		}
	}
	return 0
}

// netCounts are the counts of a term that expand has rewritten. Its most is only an upper bound.
type netCounts struct {
	*domainCounts
	corrections []correction
}

type correction struct {
	*domainCounts
	sign int
}

// in returns the count in a node's domain.
func (n *netCounts) in(slot int) int {
	count, _ := n.at(slot)
	for _, c := range n.corrections {
		part, _ := c.at(slot)
		count += c.sign * part
	}
	return count
}

func (n *netCounts) isEmpty() bool {
	total := n.total
	for _, c := range n.corrections {
		total += c.sign * c.total
	}
	return total == 0
}
