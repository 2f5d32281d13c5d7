package main

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unique"
)

// A cachedAccount is one user's lock and state in memory. It is ahead of the store
// until its ticket is synced, and is neither evicted nor loaded again before then.
type cachedAccount struct {
	mu      sync.Mutex
	user    userID
	ticket  ticket
	bytes   int32 // as last counted in its shard
	evicted bool
	reused  bool // since the last eviction pass
	accountData
}

type accountData struct {
	loadedOn    day // in UTC; 0 if it has not been loaded
	storedQuota *quota
	holds       []hold // the live ones, soonest to expire first
	lastExpiry  int64  // in Unix milliseconds, of the holds that have been dropped from holds

	// These three hold what has been asked for since the account was loaded.
	days  []dayUsage
	sums  []spanUsage
	marks []alertMark

	// Most accounts need one day with one counter. Holding those in place spares the collector two objects.
	firstDay     [1]dayUsage
	firstCounter [1]cachedCounter
}

// A spanUsage is the answer to account.used for several days, kept up to date.
type spanUsage struct {
	sumKey
	used int64
}

func (a *accountData) cachedDay(d day) *dayUsage {
	for i := range a.days {
		if a.days[i].day == d {
			return &a.days[i]
		}
	}
	return nil
}

// size estimates the memory that the account keeps alive.
func (a *cachedAccount) size() int32 {
	const accountBytes, quotaBytes, limitBytes, holdBytes, itemBytes, counterBytes = 192, 128, 256, 192, 48, 32
	const sharedNames = 32 // A day's first few endpoints are taken to share their names with other users.
	size := accountBytes + len(a.user) + cap(a.holds)*holdBytes + (cap(a.days)+cap(a.sums)+cap(a.marks))*itemBytes
	if q := a.storedQuota; q != nil && q != noQuota {
		size += quotaBytes + len(q.Endpoints.all())*limitBytes + len(q.Billing)*16
	}
	for _, d := range a.days {
		size += cap(d.counters)*counterBytes + max(0, len(d.counters)-sharedNames)*maxEndpointBytes
	}
	return int32(size)
}

// A dayUsage is one user's day. Its counters are in compareEndpoints order,
// which puts the spellings of one endpoint side by side.
type dayUsage struct {
	day      day
	used     int64
	newest   position // of the day's last event
	counters []cachedCounter
}

type cachedCounter struct {
	name unique.Handle[endpoint] // Most users share a few endpoints.
	total
	newest position
}

func (c *cachedCounter) stored(d day) storedCounter {
	return storedCounter{counter{d, c.name.Value(), c.total}, c.newest}
}

func compareEndpoints(a, b endpoint) int {
	if a == b {
		return 0
	}
	return cmp.Or(compareFold(a, b), cmp.Compare(a, b))
}

func (d *dayUsage) search(name endpoint, compare func(a, b endpoint) int) (index int, found bool) {
	return slices.BinarySearchFunc(d.counters, name, func(c cachedCounter, name endpoint) int { return compare(c.name.Value(), name) })
}

// counter adds the counter if the day does not have it yet.
func (d *dayUsage) counter(name endpoint) *cachedCounter {
	i, found := d.search(name, compareEndpoints)
	if !found {
		d.counters = slices.Insert(d.counters, i, cachedCounter{name: unique.Make(name)})
	}
	return &d.counters[i]
}

func (d *dayUsage) load(stored storedCounter) error {
	c := d.counter(stored.endpoint)
	c.total, c.newest = stored.total, stored.newest
	d.used += c.Quantity
	d.newest = max(d.newest, c.newest)
	return nil
}

// usedBy sums every spelling of an endpoint, or the whole day for "".
func (d *dayUsage) usedBy(name endpoint) (used int64) {
	if name == "" {
		return d.used
	}
	i, _ := d.search(name, compareFold)
	for ; i < len(d.counters) && name.includes(d.counters[i].name.Value()); i++ {
		used += d.counters[i].Quantity
	}
	return used
}

// An accountCache holds the accounts of active users within a budget of bytes.
type accountCache struct {
	seed        maphash.Seed
	shardBudget int64
	isSynced    func(ticket) bool
	shards      [64]accountShard
}

type accountShard struct {
	mu       sync.Mutex
	accounts map[userID]*cachedAccount
	bytes    atomic.Int64
}

func newAccountCache(budget int64, isSynced func(ticket) bool) *accountCache {
	c := &accountCache{seed: maphash.MakeSeed(), isSynced: isSynced}
	c.shardBudget = budget / int64(len(c.shards))
	for i := range c.shards {
		c.shards[i].accounts = map[userID]*cachedAccount{}
	}
	return c
}

func (c *accountCache) shard(user userID) *accountShard {
	return &c.shards[maphash.String(c.seed, string(user))%uint64(len(c.shards))]
}

// lock returns the user's one account, locked and perhaps not loaded.
func (c *accountCache) lock(user userID) *cachedAccount {
	shard := c.shard(user)
	for {
		shard.mu.Lock()
		a, cached := shard.accounts[user]
		if !cached {
			// The id is copied because it may point into a whole request.
			a = &cachedAccount{user: userID(strings.Clone(string(user)))}
			shard.accounts[a.user] = a
		}
		shard.mu.Unlock()
		a.mu.Lock()
		if !a.evicted {
			a.reused = cached
			return a
		}
		a.mu.Unlock()
	}
}

func (c *accountCache) unlock(a *cachedAccount) {
	grown := a.size() - a.bytes
	a.bytes += grown
	a.mu.Unlock()
	if grown == 0 {
		return
	}
	if shard := c.shard(a.user); shard.bytes.Add(int64(grown)) > c.shardBudget {
		c.evict(shard)
	}
}

// evict drops accounts in the map's random order, sparing once those that were reused.
func (c *accountCache) evict(shard *accountShard) {
	shard.mu.Lock()
	defer shard.mu.Unlock()
	for user, a := range shard.accounts {
		if shard.bytes.Load() <= c.shardBudget {
			return
		}
		if !a.mu.TryLock() {
			continue
		}
		if !a.reused && c.isSynced(a.ticket) {
			a.evicted = true
			delete(shard.accounts, user)
			shard.bytes.Add(-int64(a.bytes))
		}
		a.reused = false
		a.mu.Unlock()
	}
}

func (c *accountCache) bytes() (total int64) {
	for i := range c.shards {
		total += c.shards[i].bytes.Load()
	}
	return total
}
