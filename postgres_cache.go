//go:build postgres

package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A keptAccount is the part of an account that is too large to fetch for each decision.
type keptAccount struct {
	epoch                      int64     // of the account's row; under another, versions mean nothing
	serverStart                time.Time // It changes with a failover, after which versions may have been used twice.
	loadedOn                   day
	quotaOf, holdsOf, grantsOf int64 // the versions that it has

	storedQuota *quota
	quotaBytes  int
	holds       holdSet
	holdsFrom   time.Time // Those that had expired by then are missing.
	spendable   []*grant
	counters    map[int64]day // by fingerprint, some that exist and that the state has no room for
}

func (k *keptAccount) bytes() int64 {
	return int64(300 + 3*k.quotaBytes + 400*len(k.holds.byExpiry) + 300*len(k.spendable) + 40*len(k.counters))
}

// A pgCache lends an account to the group that has locked its row. The group puts
// it back only if it succeeds, so nothing that was rolled back stays in memory.
type pgCache struct {
	budget int64
	bytes  atomic.Int64

	mu       sync.Mutex
	accounts map[userID]*keptAccount
	claims   []*cacheClaim
}

// A cacheClaim names the accounts that a group is to borrow.
type cacheClaim struct {
	users []userID // sorted
	ended chan struct{}
}

// claim waits for the earlier groups that share an account with this one. The row's lock
// would keep them apart too, but it is free a moment before the account is back in the cache.
func (c *pgCache) claim(users []userID) (end func()) {
	mine := &cacheClaim{users, make(chan struct{})}
	c.mu.Lock()
	earlier := slices.Clone(c.claims)
	c.claims = append(c.claims, mine)
	c.mu.Unlock()
	for _, other := range earlier {
		if slices.ContainsFunc(users, other.has) {
			<-other.ended
		}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.claims = slices.DeleteFunc(c.claims, func(other *cacheClaim) bool { return other == mine })
		close(mine.ended)
	}
}

func (c *cacheClaim) has(user userID) bool {
	_, found := slices.BinarySearch(c.users, user)
	return found
}

// usersOf returns the calls' users and their known pools, sorted.
func (c *pgCache) usersOf(calls []*queued[*pgUpdate]) (users []userID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, queued := range calls {
		for _, user := range queued.call.users {
			users = append(users, user)
			if kept := c.accounts[user]; kept != nil && kept.storedQuota.Parent != "" {
				users = append(users, kept.storedQuota.Parent)
			}
		}
	}
	return sortedUsers(users)
}

func (c *pgCache) take(user userID) *keptAccount {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remove(user)
}

func (c *pgCache) remove(user userID) *keptAccount {
	kept := c.accounts[user]
	if kept != nil {
		delete(c.accounts, user)
		c.bytes.Add(-kept.bytes())
	}
	return kept
}

// put makes room by dropping accounts at random. It may replace a later version, which costs only a fetch.
func (c *pgCache) put(user userID, kept *keptAccount) {
	if kept.quotaOf == 0 && kept.holdsOf == 0 && kept.grantsOf == 0 && kept.counters == nil || kept.bytes() > c.budget {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(user)
	for other := range c.accounts {
		if c.bytes.Load()+kept.bytes() <= c.budget {
			break
		}
		c.remove(other)
	}
	c.accounts = with(c.accounts, user, kept)
	c.bytes.Add(kept.bytes())
}
