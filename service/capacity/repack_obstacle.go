package capacity

import (
	"fmt"

	"github.com/topoplace/topoplace/service/fleet"
)

// ObstacleCause is why a plan falls short of its goal.
type ObstacleCause int

// The causes. Obstacle.String explains each.
const (
	NoObstacle ObstacleCause = iota
	NoSuitableNode
	FleetTooSmall
	TooLittleFree
	TooManyMoves
	PlanGaveUp
	NoMoves
)

// Obstacle is a cause with the figures that go with it.
type Obstacle struct {
	Cause      ObstacleCause
	Limit      int
	Resource   string
	Need, Free int64
}

// String is empty for NoObstacle.
func (o Obstacle) String() string {
	switch o.Cause {
	case NoSuitableNode:
		return "no node in service could take this workload even if it were empty"
	case FleetTooSmall:
		return fmt.Sprintf("even the empty fleet would have room for no more than %d", o.Limit)
	case TooLittleFree:
		return fmt.Sprintf("the whole fleet has %s free and the goal needs %s; moves cannot make more",
			fleet.Describe(o.Resource, o.Free), fleet.RoundQuantity(o.Resource, o.Need))
	case TooManyMoves:
		return fmt.Sprintf("it would take more moves than the limit of %d", o.Limit)
	case PlanGaveUp:
		return "the search gave up, so a plan may exist"
	case NoMoves:
		return "no more moves were found: what is in the way is unmovable, on hold, or has nowhere else to go"
	}
	return ""
}
