package convert

import (
	"cmp"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

// WhatIf checks and builds the changes to a fleet that a request's whatIf and whatIfKubelet imagine.
func WhatIf(change *pb.WhatIf, kubelet *pb.KubeletSettings) (w capacity.WhatIf, err error) {
	const mostAdditions = 1024
	if change == nil && kubelet == nil {
		return w, nil
	}
	var errAdd, errWithout, errKubelet error
	w.Add, errAdd = Each("add", change.GetAdd(), mostAdditions, func(a *pb.NodeAddition) (capacity.Addition, error) {
		return capacity.Addition{Like: a.GetLike(), Count: max(1, int(a.GetCount())), Labels: a.GetLabels()},
			cmp.Or(Name("like", a.GetLike()), NotNegative("count", a.GetCount()), Labels("labels", a.GetLabels()))
	})
	if strings.TrimSpace(change.GetWithout()) != "" {
		w.Without = &fleet.Selector{}
		*w.Without, errWithout = ParseSelector(change.GetWithout())
	}
	w.Kubelet, errKubelet = Kubelet(kubelet)
	return w, cmp.Or(fleet.Under("whatIf", cmp.Or(errAdd, fleet.Under("without", errWithout))), fleet.Under("whatIfKubelet", errKubelet))
}
