package ledger

import "testing"

func TestWindowIsBoundedByMembersAndByRevisions(t *testing.T) {
	var w window[int64]
	for revision := range int64(100) {
		w.add(revision, revision, windowMembers/4)
	}
	if len(w.items) != 4 {
		t.Errorf("it keeps %d large gangs, want 4", len(w.items))
	}
	w.trim(97 + windowRevisions)
	if len(w.items) != 2 {
		t.Errorf("much later it keeps %d, want 2", len(w.items))
	}
}
