package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/topoplace/topoplace/store"
)

// compactHistory drops the versions that etcd had an interval ago, so that a read may take that long.
func (t *term) compactHistory() {
	c := t.cluster
	upTo, logged := t.since, ""
	for {
		sleep(t.ctx, c.config.CompactInterval)
		err := c.compact(t.ctx, upTo)
		switch {
		case t.Err() != nil:
			return
		case err == nil:
			logged = ""
		case err.Error() != logged:
			logged = err.Error()
			c.config.Logger.Warn("etcd's history is not compacted from here; unless etcd or another program does it, etcd fills up", "cause", err)
		}
		if reply, err := c.get(t.ctx, c.keys.head()); err == nil {
			upTo = reply.Header.Revision
		}
	}
}

// compact applies to every key in etcd. It would break another program's watches
// and past reads, so it is done only if there is no other, or if the operator has agreed.
func (c *Cluster) compact(ctx context.Context, upTo int64) error {
	if !c.config.CompactShared {
		switch foreign, err := c.holdsForeignKey(ctx); {
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			return errors.New("this user of etcd may not look whether it holds another program's keys; give it the root role")
		case err != nil:
			return err
		case foreign:
			return errors.New("etcd holds another program's keys")
		}
	}
	_, err := retry(ctx, func(ctx context.Context) (*clientv3.CompactResponse, error) { return c.client.Compact(ctx, upTo) })
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		return nil
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("%w; compacting needs the root role", err)
	}
	return err
}

// holdsForeignKey looks for a key that belongs to no topoplace store. Other stores
// do not count, since a restore leaves the former one behind under its old prefix.
func (c *Cluster) holdsForeignKey(ctx context.Context) (bool, error) {
	stores := []layout{c.keys}
	for from := "\x00"; ; {
		next, err := c.get(ctx, from, clientv3.WithFromKey(), clientv3.WithLimit(1), clientv3.WithKeysOnly())
		if err != nil || len(next.Kvs) == 0 {
			return false, err
		}
		key := string(next.Kvs[0].Key)
		if end, owned := endOfOwned(stores, key); owned {
			from = end
			continue
		}
		// A store's head sorts before its other keys.
		other := layout(key[:strings.LastIndex(key, "/")+1])
		if key != other.head() {
			return true, nil
		}
		found, err := c.get(ctx, key)
		if err != nil {
			return false, err
		}
		if h, err := decodeHead(found.Kvs); h.Write == "" || errors.Is(err, store.ErrDamaged) {
			return true, nil
		}
		stores = append(stores, other)
	}
}

// endOfOwned reports whether a key belongs to one of the stores, and where that run of the store's keys ends.
func endOfOwned(stores []layout, key string) (end string, owned bool) {
	for _, l := range stores {
		for _, keys := range []span{only(l.head()), only(l.leader()), under(l.records()), under(l.stage())} {
			if keys.has(key) {
				return keys.to, true
			}
		}
	}
	return "", false
}
