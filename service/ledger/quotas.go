package ledger

import (
	"context"

	"github.com/google/btree"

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
		return nil
	})
	return revision, err
}

// Account returns a namespace's quota and what it holds.
func (s *State) Account(namespace string) quota.Account { return findAccount(s.accounts, namespace) }

func findAccount(accounts *btree.BTreeG[quota.Account], namespace string) quota.Account {
	account, _ := accounts.Get(quota.Account{Namespace: namespace})
	account.Namespace = namespace
	return account
}

func (s *State) putAccount(a quota.Account) {
	if a.Quota == nil && len(a.Held) == 0 {
		s.accounts.Delete(a)
	} else {
		s.accounts.ReplaceOrInsert(a)
	}
}

// charge adds to what a namespace holds. Negative amounts give back.
func (s *State) charge(namespace string, amounts fleet.Resources) {
	if len(amounts) > 0 {
		account := s.Account(namespace)
		account.Held = account.Held.Plus(amounts)
		s.putAccount(account)
	}
}
