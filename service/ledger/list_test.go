package ledger

import (
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestASnapshotIsKeptWhileAnyListIsUnfinished(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a", "b")
	read := func(token string) (Page[Node], error) {
		return r.ListNodes(r.ctx, fleet.Selector{}, PageRequest{Size: 1, Token: token})
	}
	quick, slow := must(read("")).NextToken, must(read("")).NextToken
	r.nodes("c")
	wait := func() { r.pages.expire(time.Now().Add(2 * lastPageLifetime)) }

	equal(t, "the quick list's last page", must(read(quick)).Items[0].Name, "b")
	wait()
	equal(t, "the slow list's last page", must(read(slow)).Items[0].Name, "b")
	r.pages.expire(time.Now())
	equal(t, "that page again", must(read(slow)).Items[0].Name, "b")
	wait()
	_, err := read(slow)
	r.refused(err, ReasonCompacted)
}
