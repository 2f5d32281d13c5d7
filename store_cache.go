package main

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"
)

// A total counts events and sums their quantities.
type total struct{ count, quantity int64 }

func (t *total) add(more total) {
	t.count += more.count
	t.quantity += more.quantity
}

// A counter is the total of one user, day and endpoint.
type counter struct {
	name unique.Handle[endpoint] // most users share a few endpoints
	total
	newest position // the last event counted here
}

func newCounter(name endpoint) counter { return counter{name: unique.Make(name)} }

func (c *counter) endpoint() endpoint { return c.name.Value() }

// A dayUsage is one user's day. Its counters are in compareEndpoints order,
// which puts the spellings of one endpoint side by side.
type dayUsage struct {
	day      day
	used     int64
	newest   position
	counters []counter
}

func compareEndpoints(a, b endpoint) int {
	if a == b {
		return 0
	}
	return cmp.Or(compareFold(a, b), cmp.Compare(a, b))
}

func (d *dayUsage) search(name endpoint, compare func(a, b endpoint) int) (index int, found bool) {
	return slices.BinarySearchFunc(d.counters, name, func(c counter, name endpoint) int {
		return compare(c.endpoint(), name)
	})
}

func (d *dayUsage) load(c counter) {
	i, _ := d.search(c.endpoint(), compareEndpoints)
	d.counters = slices.Insert(d.counters, i, c)
	d.used += c.quantity
	d.newest = max(d.newest, c.newest)
}

// usedBy sums every spelling of an endpoint.
func (d *dayUsage) usedBy(name endpoint) (used int64) {
	i, _ := d.search(name, compareFold)
	for ; i < len(d.counters) && compareFold(d.counters[i].endpoint(), name) == 0; i++ {
		used += d.counters[i].quantity
	}
	return used
}

// counterFor returns the counter that an endpoint is summed under. Once the
// day is full, a new endpoint goes under its limit's spelling, or else (other).
func (d *dayUsage) counterFor(name endpoint, limits endpointLimits) *counter {
	i, found := d.search(name, compareEndpoints)
	if !found && len(d.counters) >= maxDayEndpoints {
		if listed := limits.matching(name); listed != nil {
			name = listed[0].endpoint
		} else {
			name = otherEndpoints
		}
		i, found = d.search(name, compareEndpoints)
	}
	if !found {
		d.counters = slices.Insert(d.counters, i, newCounter(name))
	}
	return &d.counters[i]
}

type cycleUsage struct {
	days span
	used int64
}

// An account is one user's state in memory. It is ahead of the store until
// its ticket is synced, and is neither evicted nor reloaded before then.
type account struct {
	mu      sync.Mutex
	user    userID
	ticket  ticket
	bytes   int32 // as last counted in its shard
	evicted bool
	reused  bool // since the last eviction pass

	quota *quota
	today dayUsage   // its day is 0 if the account must be loaded again
	cycle cycleUsage // today's, once it has been asked for
	*extras
}

// extras are what most accounts do without, and those share noExtras.
type extras struct {
	otherDays   []dayUsage
	otherCycles []cycleUsage
	holds       []hold    // open ones, soonest to expire first
	lastExpiry  time.Time // of the holds left out of holds; a clock that returns to before it needs them again
	alerted     []alertMark
}

var noExtras = new(extras)

// own returns extras that may be changed.
func (a *account) own() *extras {
	if a.extras == noExtras {
		a.extras = new(extras)
	}
	return a.extras
}

func (a *account) invalidate() { a.today.day = 0 }

func (a *account) cachedDay(d day) *dayUsage {
	if a.today.day == d {
		return &a.today
	}
	for i := range a.otherDays {
		if a.otherDays[i].day == d {
			return &a.otherDays[i]
		}
	}
	return nil
}

func (a *account) cachedCycle(d day) *cycleUsage {
	if a.cycle.days.contains(d) {
		return &a.cycle
	}
	for i := range a.otherCycles {
		if a.otherCycles[i].days.contains(d) {
			return &a.otherCycles[i]
		}
	}
	return nil
}

// size estimates the memory that the account keeps alive.
func (a *account) size() int32 {
	const accountBytes, quotaBytes, extrasBytes, holdBytes, itemBytes = 192, 160, 96, 192, 48
	size := accountBytes + len(a.user) + a.today.size()
	if a.quota != noQuota {
		size += quotaBytes + len(a.quota.Endpoints)*itemBytes + len(a.quota.Billing)*16
	}
	if a.extras != noExtras {
		size += extrasBytes + cap(a.holds)*holdBytes + (cap(a.otherDays)+cap(a.otherCycles)+cap(a.alerted))*itemBytes
		for i := range a.otherDays {
			size += a.otherDays[i].size()
		}
	}
	return int32(size)
}

// size takes a day's first few endpoints to share their names with other users.
func (d *dayUsage) size() int {
	const counterBytes, sharedNames = 32, 32
	return cap(d.counters)*counterBytes + max(0, len(d.counters)-sharedNames)*maxEndpointBytes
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
	accounts map[userID]*account
	bytes    atomic.Int64
}

func newAccountCache(budget int64, isSynced func(ticket) bool) *accountCache {
	c := &accountCache{seed: maphash.MakeSeed(), isSynced: isSynced}
	c.shardBudget = budget / int64(len(c.shards))
	for i := range c.shards {
		c.shards[i].accounts = map[userID]*account{}
	}
	return c
}

func (c *accountCache) shard(user userID) *accountShard {
	return &c.shards[maphash.String(c.seed, string(user))%uint64(len(c.shards))]
}

// lock returns the user's one account, locked and perhaps not loaded.
func (c *accountCache) lock(user userID) *account {
	shard := c.shard(user)
	for {
		shard.mu.Lock()
		a, cached := shard.accounts[user]
		if !cached {
			// The id is copied because it may point into a whole request.
			a = &account{user: userID(strings.Clone(string(user))), quota: noQuota, extras: noExtras}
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

func (c *accountCache) unlock(a *account) {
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
