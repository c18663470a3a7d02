package ledger_test

import (
	"fmt"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func TestTheLineHasALimitForEachNamespace(t *testing.T) {
	r := ledgertest.New(t)
	workloads := map[string]*fleet.Workload{"busy": ledgertest.Job("busy", "cpu=1"), "other": ledgertest.Job("other", "cpu=1")}
	enqueue := func(namespace string, count int) error {
		return r.Write(r.Ctx, ledgertest.Alice, func(txn *ledger.Txn) (err error) {
			for i := 0; i < count && err == nil; i++ {
				key := fleet.Key{Namespace: namespace, Name: fmt.Sprint("w", txn.Revision())}
				err = txn.Enqueue(&fleet.Reservation{Key: key, State: fleet.Waiting, Workload: workloads[namespace], Waiting: &fleet.WaitingRequest{}}, nil)
			}
			return err
		})
	}
	if err := enqueue("busy", ledger.MaxWaiters); err != nil {
		t.Fatal(err)
	}
	r.Refused(enqueue("busy", 1), ledger.ReasonLineFull)
	if err := enqueue("other", 1); err != nil {
		t.Errorf("another namespace is refused: %v", err)
	}
}
