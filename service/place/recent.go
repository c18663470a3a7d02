package place

// recent is a cache that forgets what was used longest ago.
type recent[V any] struct {
	entries map[string]*recentEntry[V]
	clock   int
}

type recentEntry[V any] struct {
	value V
	used  int
}

func (c *recent[V]) get(key string) (value V, ok bool) {
	entry, ok := c.entries[key]
	if !ok {
		return value, false
	}
	c.clock++
	entry.used = c.clock
	return entry.value, true
}

func (c *recent[V]) put(key string, value V) {
	if c.entries == nil {
		c.entries = map[string]*recentEntry[V]{}
	}
	c.clock++
	c.entries[key] = &recentEntry[V]{value, c.clock}
}

// makeRoom removes and returns the oldest value if the cache has reached its
// limit. The scan costs little beside filling the entry that takes its place.
func (c *recent[V]) makeRoom(limit int) (evicted V, ok bool) {
	if len(c.entries) < limit {
		return evicted, false
	}
	oldestKey, oldest := "", c.clock+1
	for key, entry := range c.entries {
		if entry.used < oldest {
			oldestKey, oldest, evicted = key, entry.used, entry.value
		}
	}
	delete(c.entries, oldestKey)
	return evicted, true
}
