package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// spaceTimeout keeps a frozen member from holding up whoever asks for the others' figures.
const spaceTimeout = 2 * time.Second

// Space is how full one member's database is, in bytes. Once Size reaches Quota, all of etcd refuses writes.
type Space struct {
	Endpoint string
	// InUse is what Size would be after defragmenting.
	Size, InUse, Quota float64
}

// Space asks every member, and returns the answers that came with the errors of the rest.
//
// It reads etcd's /metrics. The Status call gives no quota before etcd 3.6, and in some releases needs the root role.
func (c *Cluster) Space(ctx context.Context) ([]Space, error) {
	ctx, cancel := context.WithTimeout(ctx, spaceTimeout)
	defer cancel()
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		answers []Space
		errs    []error
	)
	for _, endpoint := range slices.Compact(slices.Sorted(slices.Values(c.config.Endpoints))) {
		asking.Go(func() {
			space, err := c.spaceOf(ctx, endpoint)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, fmt.Errorf("the size of etcd at %s: %w", endpoint, err))
				return
			}
			answers = append(answers, space)
		})
	}
	asking.Wait()
	return answers, errors.Join(errs...)
}

func (c *Cluster) spaceOf(ctx context.Context, endpoint string) (Space, error) {
	space := Space{Endpoint: endpoint}
	address := strings.TrimSuffix(endpoint, "/") + "/metrics"
	switch {
	case strings.Contains(endpoint, "://"):
	case c.config.usesTLS():
		address = "https://" + address
	default:
		address = "http://" + address
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return space, err
	}
	reply, err := c.http.RoundTrip(request)
	if err != nil {
		return space, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return space, fmt.Errorf("/metrics answers %s", reply.Status)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	if err != nil {
		return space, err
	}
	for name, into := range map[string]*float64{
		"etcd_mvcc_db_total_size_in_bytes":        &space.Size,
		"etcd_mvcc_db_total_size_in_use_in_bytes": &space.InUse,
		"etcd_server_quota_backend_bytes":         &space.Quota,
	} {
		series := families[name].GetMetric()
		if len(series) == 0 {
			return space, fmt.Errorf("/metrics has no %s", name)
		}
		*into = series[0].GetGauge().GetValue()
	}
	return space, nil
}
