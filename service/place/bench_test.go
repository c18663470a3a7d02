package place

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// churner keeps a fleet of mixed machines about 70% full.
type churner struct {
	f      *Fleet
	r      *rand.Rand
	shapes []*fleet.Workload
	live   []*fleet.Member
}

func newChurner(ctx context.Context, nodes int) *churner {
	c := &churner{f: New(nil), r: fleettest.Rand(1)}
	machines := []*fleet.Machine{
		fleettest.Machine("2x cpu=64 memory=512Gi gpu=4 threads=2"), fleettest.Machine("2x cpu=32 memory=128Gi gpu=2 threads=2"),
		fleettest.Machine("8x cpu=24 memory=96Gi threads=2"), fleettest.Machine("cpu=32 memory=128Gi threads=2"),
	}
	for i := range nodes {
		c.f.Put(fleettest.NodeOf(fmt.Sprint("n", i), machines[i%len(machines)], ""))
	}
	for range 200 {
		c.shapes = append(c.shapes, c.shape(fleettest.OneOf(c.r, 2, 4, 8, 16, 32)<<10))
	}
	for len(c.live) < 12*nodes {
		c.reserve(ctx)
	}
	for len(c.live) > 10*nodes {
		c.release()
	}
	return c
}

func (c *churner) shape(mib int) *fleet.Workload {
	return fleettest.Workload(fmt.Sprintf("cpu=%d memory=%dMi gpu=%d %s", 1+c.r.IntN(13), mib,
		fleettest.OneOf(c.r, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2), fleettest.OneOf(c.r, "best-effort", "restricted", "single-numa-node")))
}

func (c *churner) reserve(ctx context.Context) bool {
	w := fleettest.OneOf(c.r, c.shapes...)
	answer := c.f.Place(ctx, Request{Workload: w})
	if answer.NoFit == nil {
		c.f.Add(answer.Members[0])
		c.f.Learn(w)
		c.live = append(c.live, answer.Members[0])
	}
	return answer.NoFit == nil
}

func (c *churner) release() {
	at, last := c.r.IntN(len(c.live)), len(c.live)-1
	c.f.Remove(c.live[at])
	c.live[at], c.live = c.live[last], c.live[:last]
}

func BenchmarkPlace(b *testing.B) {
	for _, nodes := range []int{5000, 50000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			c := newChurner(b.Context(), nodes)
			b.Run("churn", func(b *testing.B) {
				for b.Loop() {
					if c.reserve(b.Context()) {
						c.release()
					}
				}
			})
			b.Run("unseen", func(b *testing.B) {
				for mib := 1; b.Loop(); mib++ {
					c.f.Place(b.Context(), Request{Workload: c.shape(1 + mib%30000)})
				}
			})
		})
	}
}
