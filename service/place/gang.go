package place

import (
	"context"

	"github.com/topoplace/topoplace/service/fleet"
)

// placeGang places the members one after another, each seeing those before it.
func (f *Fleet) placeGang(ctx context.Context, request *Request) Answer {
	t := trial{f: f}
	defer t.undoTo(0)
	in := f.scopeOf(request)
	var members []*fleet.Member
	for group := range request.Workload.Groups {
		p := f.newPicker(request, group)
		for index := range p.spec.Count {
			m := p.pick(ctx, p.narrow(in), index)
			if m == nil && index >= p.spec.Least() {
				break
			}
			if m == nil {
				return Answer{NoFit: p.noFit(ctx, in, len(members))}
			}
			t.add(m)
			members = append(members, m)
		}
	}
	return Answer{Members: members}
}
