package faults

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func TestCheckerTellsGoodHistoriesFromBad(t *testing.T) {
	oneGPU := func(uid, request string, gpu int) booking {
		return booking{uid: uid, request: request, units: gpuUnit(0, gpu) | cpuUnit(0, 2*gpu) | cpuUnit(0, 2*gpu+1)}
	}
	a, again, b, overlapping := oneGPU("u1", "a", 0), oneGPU("u3", "a", 0), oneGPU("u2", "b", 1), oneGPU("u2", "b", 0)
	askA, askB := ask{verb: reserve, request: "a", hasID: true, members: 1}, ask{verb: reserve, name: 1, request: "b", members: 1}
	grant := func(in ask, b booking, revision int64) attempt {
		out := answer{outcome: found, booking: b, revision: revision}
		if in.verb == reserve && !in.hasID {
			out.outcome = granted
		}
		return attempt{ask: in, id: b.uid, answer: out}
	}
	told := func(in ask, o outcome) attempt { return attempt{ask: in, id: "u1", answer: answer{outcome: o}} }
	reserved := func(b booking) change { return change{cause: "reserved", booking: b, attempt: b.uid} }
	releaseA, released := ask{verb: release, uid: "u1"}, change{cause: "released", booking: a}

	for _, tc := range []struct {
		name     string
		attempts []attempt
		changes  []change
		want     error
	}{
		{"two grants", []attempt{grant(askA, a, 1), grant(askB, b, 2)}, []change{reserved(a), reserved(b)}, nil},
		{"an unanswered grant", []attempt{told(askA, unknown), told(releaseA, gone), told(askA, gone)}, []change{reserved(a), released}, nil},
		{"an unanswered call that did nothing", []attempt{told(askA, unknown), told(ask{verb: get}, gone)}, nil, nil},
		{"an unanswered release", []attempt{grant(askA, a, 1), told(releaseA, unknown), told(ask{verb: get}, gone)}, []change{reserved(a), released}, nil},
		{"one GPU, two owners", []attempt{grant(askA, a, 1), grant(askB, overlapping, 2)}, []change{reserved(a), reserved(overlapping)}, errNotLinearizable},
		{"a Place that sees no room where there is", []attempt{told(ask{verb: place, members: 6}, noFit)}, nil, errNotLinearizable},
		{"a Place that misses a grant", []attempt{grant(askA, a, 1), told(ask{verb: place, members: 6}, fits)}, []change{reserved(a)}, errNotLinearizable},
		{"a retry finds an unanswered grant", []attempt{told(askA, unknown), grant(askA, a, 1)}, []change{reserved(a)}, nil},
		{"a grant is seen before it is asked for", []attempt{grant(ask{verb: get}, a, 1), grant(askA, a, 1)}, []change{reserved(a)}, errNotLinearizable},
		{"a stale read", []attempt{grant(askA, a, 1), told(ask{verb: list}, listed)}, []change{reserved(a)}, errNotLinearizable},
		{"a refusal with room", []attempt{told(askA, noFit)}, nil, errNotLinearizable},
		{"a forgotten request id", []attempt{grant(askA, a, 1), told(releaseA, gone), told(askA, noFit)}, []change{reserved(a), released}, errNotLinearizable},
		{"an active reservation expires", []attempt{grant(askA, a, 1)}, []change{reserved(a), {cause: "expired", booking: a}}, errNotLinearizable},
		{"a lost grant", []attempt{grant(askA, a, 1), grant(askB, b, 1)}, []change{reserved(b)}, errLost},
		{"a second grant", []attempt{grant(askA, a, 1), told(releaseA, gone), grant(askA, again, 3)}, []change{reserved(a), released, reserved(again)}, errAllocatedTwice},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var h history
			for i, call := range tc.attempts {
				call.start, call.end = time.Duration(2*i), time.Duration(2*i+1)
				h.add(call)
			}
			for i, c := range tc.changes {
				must(t, h.watched(int64(i), int64(i+1), c, time.Hour))
			}
			if _, err := h.check(); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
		})
	}
}

func TestCheckerCountsAGrantThatOnlyALaterRetryHeardOf(t *testing.T) {
	in, b := ask{verb: reserve, request: "a", hasID: true, members: 1}, booking{uid: "u1", request: "a", units: gpuUnit(0, 0) | 0b11}
	for made, want := range map[time.Duration]int{1: 1, 4: 0} {
		var h history
		h.add(attempt{ask: in, id: "first", answer: answer{outcome: unknown}, end: 2})
		h.add(attempt{ask: in, id: "retry", answer: answer{outcome: found, booking: b, revision: 1}, start: 3, end: 5})
		must(t, h.watched(0, 1, change{cause: "reserved", booking: b, made: made}, 6))
		if counts, err := h.check(); err != nil || counts.grantedUnheard != want {
			t.Errorf("granted at %d: got %d, %v; want %d", made, counts.grantedUnheard, err, want)
		}
	}
}

func TestCheckerFollowsTheWatch(t *testing.T) {
	var h history
	first, other := change{cause: "reserved"}, change{cause: "released"}
	must(t, errors.Join(h.watched(0, 1, first, 0), h.watched(0, 1, first, 0)))
	for want, err := range map[error]error{errRepeat: h.watched(1, 1, first, 0), errGap: h.watched(1, 3, first, 0), errLost: h.watched(0, 1, other, 0)} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestIllegalHistoryIsDrawn(t *testing.T) {
	path, err := illegalHistory{{Input: ask{verb: reserve, request: "r7"}, Output: answer{outcome: noFit}, Return: 1}}.draw(t.TempDir())
	must(t, err)
	if page, err := os.ReadFile(path); err != nil || !strings.Contains(string(page), "reserve name 0 r7") {
		t.Errorf("the page lacks the call (error: %v)", err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
