package usage

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

const gpu = "nvidia.com/gpu"

var (
	monday     = time.Date(2026, 11, 2, 0, 0, 0, 0, time.UTC)
	everything = Query{Until: math.MaxInt32, ByNamespace: true, ByCreator: true, ByDay: true}
)

func gpus(n int64) fleet.Resources { return fleet.Resources{{Resource: gpu, Value: n * fleet.Whole}} }

func emptyBook() *Book { return NewBook(slices.Values([]*Reading{}), monday) }

func TestDays(t *testing.T) {
	for text, want := range map[string]string{"2026-11-01": "2025-10-01", "2027-03-31": "2026-02-01", "1969-12-31": "1968-11-01"} {
		day, err := ParseDay(text)
		if oldest := OldestKept(day.Start().In(time.FixedZone("", -8*3600))); err != nil || day.String() != text || oldest.String() != want {
			t.Errorf("%s: got %s, which keeps days since %s, and error %v", text, day, oldest, err)
		}
	}
	for _, text := range []string{"", "2026-02-30", "11/01/2026", "2026-11-01T00:00:00Z"} {
		if day, err := ParseDay(text); err == nil {
			t.Errorf("%q was read as %s", text, day)
		}
	}
}

func TestAClockThatIsSetBackCountsNothingTwice(t *testing.T) {
	b, owner := emptyBook(), Owner{"lab", "alice"}
	b.Add(owner, gpus(1), monday.Add(-time.Hour))
	b.Add(owner, gpus(1), monday.Add(time.Hour))
	b.Add(owner, gpus(-1), monday.Add(-time.Minute))
	rows, _ := b.Readings(monday.Add(2 * time.Hour)).Report(Query{Until: math.MaxInt32})
	if got := rows[0].Used[0].Value / fleet.Whole / 3600; got != 3 {
		t.Errorf("got %v GPU-hours, want 3", got)
	}
}

func TestSharesFade(t *testing.T) {
	s, owner := NewShares(), Owner{"lab", "alice"}
	check := func(days int, want int64) {
		t.Helper()
		if got := s.Namespace("lab", monday.AddDate(0, 0, days)).Get(gpu); got != want {
			t.Errorf("after %d days: got %d, want %d", days, got, want)
		}
	}
	s.Add(owner, gpus(1), monday)
	check(0, 1000)
	check(1, 1200)
	check(100, 2000)
	s.Add(owner, gpus(-1), monday.AddDate(0, 0, 100))
	check(100, 1000)
	check(103, 512)
	check(200, 0)
}

func TestALongReportIsRefused(t *testing.T) {
	b := emptyBook()
	for i := range MaxRows/365 + 1 {
		b.Add(Owner{"lab", fmt.Sprint(i)}, gpus(1), monday)
	}
	if _, err := b.Readings(monday.AddDate(1, 0, 0)).Report(everything); !errors.Is(err, ErrTooManyRows) {
		t.Errorf("got %v", err)
	}
}

// A job is the naive twin's record. It has no end while it runs.
type job struct {
	Owner
	held       fleet.Resources
	start, end time.Time
}

// byDay visits each job's seconds on each day.
func byDay(jobs []*job, now time.Time, visit func(j *job, day Day, seconds float64)) {
	for _, j := range jobs {
		end := j.end
		if end.IsZero() {
			end = now
		}
		for day := DayOf(j.start); day <= DayOf(end); day++ {
			visit(j, day, earlier(end, (day+1).Start()).Sub(later(j.start, day.Start())).Seconds())
		}
	}
}

// Jobs start and end over years, and the book is now and then built again from what was stored.
func TestBookAgreesWithASumOverJobs(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		b, now, stored := emptyBook(), monday, map[Group]*Reading{}
		var jobs, running []*job
		add := func(j *job, sign int) {
			r := b.Add(j.Owner, j.held.Times(sign), now)
			stored[Group{r.Day(), r.Owner}] = r
			for _, r := range b.Expire(now) {
				delete(stored, Group{r.Day(), r.Owner})
			}
		}
		for step := 1; step <= 900; step++ {
			gaps := []time.Duration{1, time.Second, time.Hour, 30 * time.Hour, 300 * time.Hour}
			now = now.Add(time.Duration(random.Int64N(int64(gaps[random.IntN(len(gaps))]))))
			if random.IntN(20) == 0 {
				now = (DayOf(now) + 1).Start()
			}
			// The first job never ends, and its owner has no other.
			if at := random.IntN(12); at > 0 && at < len(running) {
				running[at].end = now
				add(running[at], -1)
				running = slices.Delete(running, at, at+1)
			} else {
				owner := Owner{fmt.Sprint("ns", min(len(jobs), 1+random.IntN(3))), fmt.Sprint("user", random.IntN(3))}
				j := &job{Owner: owner, start: now, held: fleet.NewResources(map[string]int64{"cpu": 1 + random.Int64N(8000), gpu: random.Int64N(3) * 500})}
				jobs, running = append(jobs, j), append(running, j)
				add(j, 1)
			}
			if random.IntN(60) == 0 {
				b = NewBook(maps.Values(stored), now)
			}
			if step%100 == 0 {
				q := Query{Since: DayOf(now) - Day(random.IntN(600)), Until: DayOf(now) + 20 - Day(random.IntN(100))}
				q.ByNamespace, q.ByCreator, q.ByDay = step&4 > 0, step&8 > 0, step&16 > 0
				q.Namespaces = func(name string) bool { return name != "ns2" }
				checkReport(t, b, jobs, now, q)
				checkReport(t, b, jobs, now, everything)
				checkShares(t, b.Shares(), jobs, now)
			}
			if t.Failed() {
				t.Fatalf("seed %d, step %d", seed, step)
			}
		}
		for range 4 {
			add(&job{Owner: jobs[1].Owner}, 1)
		}
		old := map[Owner]int{}
		for group := range stored {
			if group.Day < OldestKept(now) {
				old[group.Owner]++
			}
		}
		if most := slices.Max(slices.Collect(maps.Values(old))); most != 1 {
			t.Errorf("seed %d: an owner has %d readings from before the kept days", seed, most)
		}
	}
}

func checkReport(t *testing.T, b *Book, jobs []*job, now time.Time, q Query) {
	t.Helper()
	type cell struct {
		Group
		resource string
	}
	want := map[cell]float64{}
	byDay(jobs, now, func(j *job, day Day, seconds float64) {
		if seconds > 0 && day >= max(q.Since, OldestKept(now)) && day <= q.Until && (q.Namespaces == nil || q.Namespaces(j.Namespace)) {
			for _, amount := range j.held {
				want[cell{q.group(j.Owner, day), amount.Resource}] += float64(amount.Value) * seconds
			}
		}
	})
	rows, err := b.Readings(now).Report(q)
	for _, row := range rows {
		for _, amount := range row.Used {
			at := cell{row.Group, amount.Resource}
			if math.Abs(amount.Value-want[at]) > 1e-9*want[at] {
				t.Errorf("%v: got %v, want %v", at, amount.Value, want[at])
			}
			delete(want, at)
		}
	}
	if err != nil || len(want) > 0 {
		t.Errorf("%d sums are missing, with error %v", len(want), err)
	}
}

func checkShares(t *testing.T, s Shares, jobs []*job, now time.Time) {
	t.Helper()
	all := now.Sub(DayOf(now).Start()).Seconds()
	for age := 1.0; age < 200; age++ {
		all += secondsPerDay * math.Pow(dailyDecay, age)
	}
	namespaces, creators := map[string]float64{}, map[string]float64{}
	byDay(jobs, now, func(j *job, day Day, seconds float64) {
		part := seconds * math.Pow(dailyDecay, float64(DayOf(now)-day)) / all
		if j.end.IsZero() && day == DayOf(now) {
			part++
		}
		namespaces[j.Namespace] += part * float64(j.held.Get("cpu"))
		creators[j.Creator] += part * float64(j.held.Get("cpu"))
	})
	check := func(wanted map[string]float64, use func(string, time.Time) fleet.Resources) {
		for name, want := range wanted {
			if got := use(name, now).Get("cpu"); math.Abs(float64(got)-want) > 0.501 {
				t.Errorf("the use of %s: got %d, want %v", name, got, want)
			}
		}
	}
	check(namespaces, s.Namespace)
	check(creators, s.Creator)
}

// BenchmarkAdd changes a book with 13 months of 500 owners who are active every day.
func BenchmarkAdd(b *testing.B) {
	book, now := emptyBook(), monday
	held := fleet.NewResources(map[string]int64{"cpu": 8000, "memory": 16 << 30, gpu: 4000})
	owners := make([]Owner, 500)
	for i := range owners {
		owners[i] = Owner{fmt.Sprint("team", i%50), fmt.Sprint("user", i)}
	}
	for range 400 {
		now = now.AddDate(0, 0, 1)
		for _, owner := range owners {
			book.Add(owner, held, now)
		}
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		book.Add(owners[i%len(owners)], held, now.Add(time.Duration(i)))
	}
}
