package output

import (
	"cmp"
	"maps"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/duration"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// LineTable lists requests that wait.
func LineTable(waiters []*pb.Reservation) *Table {
	t := NewTable("POSITION", "NAMESPACE", "NAME", "CREATOR", "MEMBERS", "PRIORITY", "LIMIT", "WAITED", "REASON", "STARTS", "EARMARK")
	for _, r := range waiters {
		w, members := r.GetWaiting(), int32(0)
		for _, g := range r.GetWorkload().GetGroups() {
			members += g.GetCount()
		}
		t.Row(unlessZero(w.GetPosition()), r.GetNamespace(), r.GetName(), r.GetCreator(), Decimal(members), unlessZero(r.GetWorkload().GetPriority()),
			durationWord(r.GetTimeLimit()), ageOf(r.GetCreateTime()), w.GetReason(), timeLeft(w.GetEstimatedStartTime()), firstFew(w.GetEarmarkedNodes()))
	}
	return t.DropEmpty("CREATOR", "PRIORITY", "LIMIT", "EARMARK")
}

func unlessZero(n int32) string {
	if n == 0 {
		return ""
	}
	return Decimal(n)
}

func durationWord(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return duration.HumanDuration(d.AsDuration())
}

// evictionText says why a reservation is asked to leave.
func evictionText(e *pb.Eviction) string {
	if e == nil {
		return ""
	}
	words := []string{e.GetReason()}
	if waiter := e.GetBeneficiary(); waiter != nil {
		words = append(words, "for", waiter.GetNamespace()+"/"+waiter.GetName())
	}
	return strings.Join(append(words, "at", LocalTime(e.GetTime())), " ")
}

// QuotaTable lists each resource that a quota names or that its namespace waits for.
func QuotaTable(quotas ...*pb.Quota) *Table {
	t := NewTable("NAMESPACE", "RESOURCE", "USED", "HARD", "GUARANTEED", "BORROWED", "WAITING", "WEIGHT", "MAX-PRIORITY")
	for _, q := range quotas {
		named := map[string]string{}
		for _, amounts := range []map[string]string{q.GetHard(), q.GetGuaranteed(), q.GetUsed(), q.GetWaiting()} {
			maps.Copy(named, amounts)
		}
		names := resourceOrder(named)
		if len(names) == 0 {
			names = []string{""}
		}
		for _, name := range names {
			ifAny := func(amounts map[string]string) string {
				if amounts[name] == "" {
					return ""
				}
				return roundedQuantity(name, amounts[name])
			}
			t.Row(q.GetNamespace(), name, cmp.Or(ifAny(q.GetUsed()), "0"), ifAny(q.GetHard()), ifAny(q.GetGuaranteed()), ifAny(q.GetBorrowed()),
				ifAny(q.GetWaiting()), unlessZero(q.GetWeight()), unlessZero(q.GetMaxPriority()))
		}
	}
	return t.DropEmpty("HARD", "GUARANTEED", "BORROWED", "WAITING", "WEIGHT", "MAX-PRIORITY")
}
