//go:build postgres

package main

import (
	"sync/atomic"
	"time"
)

// A keptAccount is the part of an account that is too large to fetch for each decision.
type keptAccount struct {
	epoch                      int64 // of the account's row; under another, versions mean nothing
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

// A pgCache belongs to the goroutine that runs the groups. A group takes its accounts out,
// and puts them back only if it succeeds, so nothing that was rolled back stays in memory.
type pgCache struct {
	accounts map[userID]*keptAccount
	budget   int64
	bytes    atomic.Int64
	// serverStart changes with a failover, after which versions may have been used twice.
	serverStart time.Time
}

func (c *pgCache) parentOf(user userID) userID {
	if kept := c.accounts[user]; kept != nil {
		return kept.storedQuota.Parent
	}
	return ""
}

func (c *pgCache) take(user userID) *keptAccount {
	kept := c.accounts[user]
	if kept != nil {
		delete(c.accounts, user)
		c.bytes.Add(-kept.bytes())
	}
	return kept
}

func (c *pgCache) put(user userID, kept *keptAccount) {
	if kept.quotaOf == 0 && kept.holdsOf == 0 && kept.grantsOf == 0 && kept.counters == nil || kept.bytes() > c.budget {
		return
	}
	c.shrinkTo(c.budget - kept.bytes())
	c.accounts = with(c.accounts, user, kept)
	c.bytes.Add(kept.bytes())
}

// shrinkTo drops accounts at random.
func (c *pgCache) shrinkTo(most int64) {
	for user := range c.accounts {
		if c.bytes.Load() <= most {
			return
		}
		c.take(user)
	}
}
