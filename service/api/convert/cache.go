package convert

import (
	"sync"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// recent holds the workloads that were compiled last. A fleet is asked for the
// same few again and again, so it saves the compiling, and lets the
// reservations of one workload share its memory.
var recent workloadCache

type workloadKey struct{ namespace, source string }

type compiled struct {
	workload   *fleet.Workload
	normalized *pb.Workload
}

// workloadCache has two generations. Entries that are used move to the young
// one, and when that is full the old one is dropped.
type workloadCache struct {
	mu         sync.Mutex
	young, old map[workloadKey]*compiled
	youngBytes int
}

const generationBytes = 8 << 20

func (c *workloadCache) get(key workloadKey) *compiled {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.find(key)
}

// add returns the key's entry, which is the given one unless another came first.
func (c *workloadCache) add(key workloadKey, entry *compiled) *compiled {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.find(key); first != nil {
		return first
	}
	c.keep(key, entry)
	return entry
}

func (c *workloadCache) find(key workloadKey) *compiled {
	entry := c.young[key]
	if entry == nil {
		if entry = c.old[key]; entry != nil {
			c.keep(key, entry)
		}
	}
	return entry
}

func (c *workloadCache) keep(key workloadKey, entry *compiled) {
	// Decoded and compiled, a workload takes about this much.
	bytes := 1024 + 16*max(len(key.source), len(entry.workload.Encoded))
	if c.young == nil || c.youngBytes+bytes > generationBytes {
		c.young, c.old, c.youngBytes = map[workloadKey]*compiled{}, c.young, 0
	}
	c.young[key] = entry
	c.youngBytes += bytes
}
