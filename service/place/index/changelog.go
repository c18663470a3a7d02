package index

import "iter"

// changeLog lists the slots that have changed, so that a cache can catch up
// without looking at the others. Positions only grow; zero is before everything.
type changeLog struct {
	// slots[i] changed at position start+i. Older entries have been dropped.
	slots []int32
	start int
	// latest is, by slot, the position after its last change.
	latest []int
	// nodeChanged is the same for changes of the node itself rather than of its members, and lastNodeChange is its highest.
	nodeChanged    []int
	lastNodeChange int
}

func (l *changeLog) end() int { return l.start + len(l.slots) }

func (l *changeLog) add(slot int, nodeChanged bool) {
	l.latest, l.nodeChanged = grown(l.latest, slot+1), grown(l.nodeChanged, slot+1)
	// A cache further behind than this does as well by looking at every slot.
	if keep := max(1024, len(l.latest)); len(l.slots) >= 2*keep {
		l.start += len(l.slots) - keep
		l.slots = l.slots[:copy(l.slots, l.slots[len(l.slots)-keep:])]
	}
	l.slots = append(l.slots, int32(slot))
	l.latest[slot] = l.end()
	if nodeChanged {
		l.nodeChanged[slot], l.lastNodeChange = l.end(), l.end()
	}
}

// since yields each slot that has changed after a position, once.
func (l *changeLog) since(position int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if position <= l.start {
			for slot, latest := range l.latest {
				if latest > position && !yield(slot) {
					return
				}
			}
			return
		}
		for i, slot := range l.slots[position-l.start:] {
			if l.latest[slot] == position+i+1 && !yield(int(slot)) {
				return
			}
		}
	}
}
