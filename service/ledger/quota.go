package ledger

import (
	"context"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// SetQuota sets a namespace's caps. What it already holds stays.
func (l *Ledger) SetQuota(ctx context.Context, by Caller, namespace string, hard map[string]int64) (quota fleet.Quota, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		if old := t.quotas[namespace]; old == nil || !maps.Equal(old.Hard, hard) {
			next := &fleet.Quota{Namespace: namespace, Hard: hard}
			if c := t.log(&change{cause: CauseUpdated, record: next}); old != nil {
				c.before = old
			}
			t.quotas[namespace] = next
		}
		quota = t.quota(namespace)
		return nil
	})
	return quota, err
}

// DeleteQuota removes a namespace's caps.
func (l *Ledger) DeleteQuota(ctx context.Context, by Caller, namespace string) (revision int64, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		old := t.quotas[namespace]
		if old == nil {
			return refuse(ReasonNotFound, "namespace %q has no quota", namespace)
		}
		revision = t.log(&change{cause: CauseDeleted, record: old, deleted: true}).revision
		delete(t.quotas, namespace)
		return nil
	})
	return revision, err
}

// ListQuotas returns every quota with its use, by namespace.
func (l *Ledger) ListQuotas(ctx context.Context) (quotas []fleet.Quota, err error) {
	err = l.read(ctx, func(s *state) error {
		for _, namespace := range slices.Sorted(maps.Keys(s.quotas)) {
			quotas = append(quotas, s.quota(namespace))
		}
		return nil
	})
	return quotas, err
}

func (s *state) quota(namespace string) fleet.Quota {
	q := *s.quotas[namespace]
	q.Used = make(map[string]int64, len(q.Hard))
	for resource := range q.Hard {
		q.Used[resource] = s.used[namespace].Get(resource)
	}
	return q
}

// account adds a reservation to its namespace's use, or with a negative sign takes it off.
func (s *state) account(r *fleet.Reservation, sign int) {
	apply := fleet.Resources.Plus
	if sign < 0 {
		apply = fleet.Resources.Minus
	}
	if used := apply(s.used[r.Namespace], requested(r.Members)); len(used) > 0 {
		s.used[r.Namespace] = used
	} else {
		delete(s.used, r.Namespace)
	}
}

// requested sums what members ask for.
func requested(members []*fleet.Member) (sum fleet.Resources) {
	if len(members) == 1 {
		return members[0].Shape().Peak
	}
	for len(members) > 0 {
		shape, run := members[0].Shape(), 1
		for run < len(members) && members[run].Shape() == shape {
			run++
		}
		sum, members = sum.Plus(shape.Peak.Times(run)), members[run:]
	}
	return sum
}

// checkQuota refuses to add more to a namespace than its caps leave. An amount
// that does not grow passes, even in a namespace that is over its cap.
func (s *state) checkQuota(namespace string, more fleet.Resources) *QuotaError {
	q := s.quotas[namespace]
	if q == nil {
		return nil
	}
	for _, amount := range more {
		hard, capped := q.Hard[amount.Resource]
		if used := s.used[namespace].Get(amount.Resource); capped && amount.Value > max(0, hard-used) {
			return &QuotaError{Namespace: namespace, Resource: amount.Resource, Need: amount.Value, Used: used, Hard: hard}
		}
	}
	return nil
}

// withinQuota returns w, or a copy whose groups are cut down toward their least
// sizes, so that it stays within its namespace's caps once freed is given back.
func (s *state) withinQuota(w *fleet.Workload, freed fleet.Resources) (*fleet.Workload, *QuotaError) {
	if s.quotas[w.Namespace] == nil {
		return w, nil
	}
	least, most := fleet.Resources{}.Minus(freed), fleet.Resources{}.Minus(freed)
	for i := range w.Groups {
		g := &w.Groups[i]
		least, most = least.Plus(g.Shape.Peak.Times(g.Least())), most.Plus(g.Shape.Peak.Times(g.Count))
	}
	if over := s.checkQuota(w.Namespace, least); over != nil || s.checkQuota(w.Namespace, most) == nil {
		return w, over
	}
	cut := *w
	cut.Groups = slices.Clone(w.Groups)
	for i := range cut.Groups {
		g := &cut.Groups[i]
		step, wanted := max(1, g.Slices.Size), g.Count
		for g.Count = g.Least(); g.Count+step <= wanted; g.Count += step {
			grown := least.Plus(g.Shape.Peak.Times(step))
			if s.checkQuota(w.Namespace, grown) != nil {
				break
			}
			least = grown
		}
	}
	return &cut, nil
}
