//go:build unix

package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// busyFleet returns a site with 5,000 nodes of six types, half of them kubelets, after some churn.
// It has 50 teams, a gang of 1,024, 500 nodes that drain, and a line of 2,000 with a large gang at its front.
func busyFleet(b *testing.B) site {
	const nodes, clients = 5000, 64
	s, types := newSite(b), demo.MachineTypes()
	machines := convert.Map(types, func(t demo.MachineType) *fleet.Machine {
		m, err := fleet.NewMachine(t.Hardware())
		s.must(err)
		return m
	})
	var forms []tryForm
	for _, gpus := range []int{0, 0, 0, 1, 1, 2, 4} {
		for _, cpus := range []int{4, 8, 12, 20} {
			forms = append(forms, tryForm{gpu: fmt.Sprint(gpus), cpu: fmt.Sprint(cpus), memory: fmt.Sprint(4*cpus, "Gi"), alignment: "single-numa-node"})
		}
	}
	inParallel := func(count int, work func(i int) error) {
		var running sync.WaitGroup
		for client := range clients {
			running.Go(func() {
				for i := client; i < count; i += clients {
					if err := work(i); err != nil && ledger.ReasonOf(err) == "" {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
	}
	inParallel(nodes, func(i int) error {
		report := &fleet.Report{Machine: machines[i%len(types)], Labels: map[string]string{zoneLabel: fmt.Sprint("z", i/1700), "rack": fmt.Sprint("r", i/20)}}
		if i/len(types)%2 == 1 {
			report.Kubelet = types[i%len(types)].KubeletConfig(fleet.TopologySingleNUMANode)
		}
		_, _, err := s.ledger.ReportNode(b.Context(), tester, fmt.Sprintf("node-%04d", i), report)
		return err
	})
	job := func(i int) fleet.Key {
		return fleet.Key{Namespace: fmt.Sprint("team-", i%50), Name: fmt.Sprint("job-", i)}
	}
	reserve := func(key fleet.Key, form tryForm, wait bool) error {
		w, err := form.workload()
		if err == nil {
			w, err = convert.Workload(key.Namespace, convert.WorkloadProto(w))
		}
		if err == nil {
			_, _, err = s.ledger.Reserve(b.Context(), tester, scheduler.ReserveRequest{Key: key, Workload: w, Wait: wait, TimeLimit: 24 * time.Hour})
		}
		return err
	}
	s.must(reserve(keyOf("gang"), tryForm{count: "1024", gpu: "1", cpu: "4"}, false))
	inParallel(9*nodes, func(i int) error { return reserve(job(i), forms[i*11%len(forms)], false) })
	inParallel(9*nodes/5, func(i int) error {
		_, err := s.ledger.Release(b.Context(), tester, ledger.Ref{Key: job(5 * i)})
		return err
	})
	var drained []string
	for i := range 500 {
		drained = append(drained, fmt.Sprintf("node-%04d", 1+10*i))
	}
	_, err := s.ledger.DrainNodes(b.Context(), tester, drained, "firmware", time.Time{})
	s.must(err)
	large := tryForm{count: "512", gpu: "8", cpu: "64"}
	s.must(reserve(keyOf("waiter"), large, true))
	inParallel(2000, func(i int) error { return reserve(keyOf(fmt.Sprint("behind-", i)), large, true) })
	if reserve(keyOf("refused"), large, false) == nil {
		b.Fatal("the overview has no refusal to explain")
	}
	return s
}

func cpuTime(b *testing.B) time.Duration {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

// BenchmarkPages draws every page of 5,000 nodes: cold with nothing analysed yet, and warm after a
// change to one node. No page should take over 300 ms. The CPU time includes a count that goes on after its page has been sent.
func BenchmarkPages(b *testing.B) {
	s := busyFleet(b)
	for _, target := range []string{
		"/", "/map", "/map?colour=stranded", "/map?colour=slots", "/map?q=node-0", "/nodes", "/nodes?by=rack", "/nodes/node-0000",
		"/reservations", "/reservations?sort=-gpu", "/reservations/default/gang", "/reservations/default/waiter", "/line", "/teams", "/maintenance", usageCSVPath,
		"/try?gpu=1&cpu=4", "/try?gpu=4&cpu=64&alignment=single-numa-node", "/try?gpu=8&cpu=64", "/try?gpu=1&cpu=4&count=64&within=rack",
	} {
		for _, state := range []string{"cold", "warm"} {
			b.Run(state+target, func(b *testing.B) {
				complete := func(w *httptest.ResponseRecorder) *httptest.ResponseRecorder {
					for w.Header().Get("ETag") == laggingETag {
						time.Sleep(time.Second)
						w = s.get(target)
					}
					if w.Code != http.StatusOK {
						b.Fatal(textOf(w))
					}
					return w
				}
				size, before := complete(s.get(target)).Body.Len(), cpuTime(b)
				for b.Loop() {
					if state == "cold" {
						s.Dashboard = newDashboard(s.ledger)
					}
					// Without a change, the last count would simply be shown again.
					b.StopTimer()
					_, err := s.ledger.UpdateNode(b.Context(), tester, "node-4999", ledger.NodeUpdate{SetLabels: map[string]string{"time": fmt.Sprint(time.Now().UnixNano())}})
					s.must(err)
					b.StartTimer()
					w := s.get(target)
					b.StopTimer()
					complete(w)
					b.StartTimer()
				}
				b.ReportMetric((cpuTime(b)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
				b.ReportMetric(float64(size)/1000, "kB")
			})
		}
	}
}
