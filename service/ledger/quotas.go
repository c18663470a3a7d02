package ledger

import (
	"context"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/quota"
)

// SetQuota sets a namespace's quota. What it already holds stays.
func (l *Ledger) SetQuota(ctx context.Context, by Caller, q *fleet.Quota) (account quota.Account, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		account = t.Account(q.Namespace)
		old, next := journal.Quota{Quota: account.Quota}, journal.Quota{Quota: q}
		switch {
		case old.Quota == nil:
			t.log(&journal.Change{Cause: journal.CauseUpdated, Record: next})
		case !journal.Equal(old, next):
			t.log(&journal.Change{Cause: journal.CauseUpdated, Record: next, Before: old})
		default:
			return nil
		}
		account.Quota = q
		t.putAccount(account)
		t.lineVersion++
		return nil
	})
	return account, err
}

// DeleteQuota removes a namespace's quota.
func (l *Ledger) DeleteQuota(ctx context.Context, by Caller, namespace string) (revision int64, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		account := t.Account(namespace)
		if account.Quota == nil {
			return Errorf(ReasonNotFound, "namespace %q has no quota", namespace)
		}
		revision = t.log(&journal.Change{Cause: journal.CauseDeleted, Record: journal.Quota{Quota: account.Quota}, Deleted: true}).Revision
		account.Quota = nil
		t.putAccount(account)
		t.lineVersion++
		return nil
	})
	return revision, err
}
