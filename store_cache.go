package main

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A cachedAccount is one user's lock and state in memory. It is ahead of the store
// until its ticket is synced, and is neither evicted nor loaded again before then.
type cachedAccount struct {
	mu      sync.Mutex
	id      userID
	ticket  ticket
	bytes   int32 // as last counted in the cache
	evicted bool
	reused  bool // since the last eviction pass
	accountData
}

// An accountCache holds the accounts of active users within a budget of bytes. The
// budget is not split among the shards, since one pool may need a large part of it.
type accountCache struct {
	seed     maphash.Seed
	budget   func() int64
	isSynced func(ticket) bool
	used     atomic.Int64
	hand     atomic.Uint32 // the shard that gives up accounts next
	shards   [64]accountShard
}

type accountShard struct {
	mu       sync.Mutex
	accounts map[userID]*cachedAccount
}

func newAccountCache(budget func() int64, isSynced func(ticket) bool) *accountCache {
	return &accountCache{seed: maphash.MakeSeed(), budget: budget, isSynced: isSynced}
}

// find returns the user's one account, which may be evicted before it is locked.
func (c *accountCache) find(user userID) (a *cachedAccount, cached bool) {
	shard := &c.shards[maphash.String(c.seed, string(user))%uint64(len(c.shards))]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if a, cached = shard.accounts[user]; !cached {
		// The id is copied because it may point into a whole request.
		a = &cachedAccount{id: userID(strings.Clone(string(user)))}
		shard.accounts = with(shard.accounts, a.id, a)
	}
	return a, cached
}

// lock returns the user's account, locked and perhaps not loaded.
func (c *accountCache) lock(user userID) *cachedAccount {
	for {
		a, cached := c.find(user)
		if a.mu.Lock(); !a.evicted {
			a.reused = cached
			return a
		}
		a.mu.Unlock()
	}
}

func (c *accountCache) unlock(a *cachedAccount) {
	grown := int32(int(unsafe.Sizeof(*a))+mapEntryBytes(unsafe.Sizeof(a))+textBytes(string(a.id))+a.size()) - a.bytes
	a.bytes += grown
	a.mu.Unlock()
	if grown != 0 {
		c.used.Add(int64(grown))
	}
	for tries := 2 * len(c.shards); tries > 0 && c.bytes() > c.budget(); tries-- {
		c.evict(&c.shards[c.hand.Add(1)%uint32(len(c.shards))])
	}
}

// evict looks at a few accounts in the map's random order, and spares once those that were reused.
func (c *accountCache) evict(shard *accountShard) {
	const sample = 16
	shard.mu.Lock()
	defer shard.mu.Unlock()
	seen := 0
	for user, a := range shard.accounts {
		if seen++; seen > sample || c.bytes() <= c.budget() {
			return
		}
		if !a.mu.TryLock() {
			continue
		}
		if !a.reused && c.isSynced(a.ticket) {
			a.evicted = true
			delete(shard.accounts, user)
			c.used.Add(-int64(a.bytes))
		}
		a.reused = false
		a.mu.Unlock()
	}
}

func (c *accountCache) bytes() int64 { return c.used.Load() }
