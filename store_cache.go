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
	lives   int16 // how many more passes of eviction it outlasts
	evicted bool
	accountData
}

// An accountCache holds the accounts of active users within a budget of bytes. Two fifths are for those in use, and
// are not split among the shards, since one pool may need much of them. Most of the rest is for those that have been packed.
type accountCache struct {
	seed        maphash.Seed
	budget      func() int64
	isSynced    func(ticket) bool
	used        atomic.Int64
	packedBytes atomic.Int64
	hand        atomic.Uint32 // the shard that gives up accounts next
	shards      [accountShards]accountShard
}

const accountShards = 64

type accountShard struct {
	mu       sync.Mutex
	accounts map[userID]*cachedAccount
	packed   packedTable
	isTight  bool // A bucket has been full since the table got its size.
}

func newAccountCache(budget func() int64, isSynced func(ticket) bool) *accountCache {
	return &accountCache{seed: maphash.MakeSeed(), budget: budget, isSynced: isSynced}
}

func (c *accountCache) place(user userID) (shard *accountShard, bucket uint64) {
	hash := maphash.String(c.seed, string(user))
	return &c.shards[hash%accountShards], hash / accountShards
}

// find returns the user's one account, which may be evicted before it is locked.
func (c *accountCache) find(user userID) (a *cachedAccount, cached bool) {
	shard, bucket := c.place(user)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if a, cached = shard.accounts[user]; !cached {
		// The id is copied because it may point into a whole request.
		a = &cachedAccount{id: userID(strings.Clone(string(user)))}
		if shard.accounts = with(shard.accounts, a.id, a); len(shard.packed) > 0 {
			shard.packed.bucket(bucket).take(a)
		}
	}
	return a, cached
}

// lock returns the user's account, locked and perhaps not loaded.
func (c *accountCache) lock(user userID) *cachedAccount {
	for {
		a, cached := c.find(user)
		if a.mu.Lock(); !a.evicted {
			if cached {
				a.lives = 1 + int16(a.bytes>>17) // A large account takes long to load again.
			}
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
	for tries := accountShards; tries > 0 && c.isFull(); tries-- {
		c.evict(&c.shards[c.hand.Add(1)%accountShards])
	}
}

// evict looks at a few accounts in the map's random order, and spares for a while those that were reused.
func (c *accountCache) evict(shard *accountShard) {
	const sample = 16
	shard.mu.Lock()
	defer shard.mu.Unlock()
	c.resizePacked(shard)
	seen, room := 0, [maxPackedBytes]byte{}
	for user, a := range shard.accounts {
		if seen++; seen > sample || !c.isFull() {
			break
		}
		if !a.mu.TryLock() {
			continue
		}
		if a.lives == 0 && c.isSynced(a.ticket) {
			if a.loadedOn != 0 {
				c.keepPacked(shard, user, a.packedEntry(room[:]))
			}
			a.evicted = true
			delete(shard.accounts, user)
			c.used.Add(-int64(a.bytes))
		}
		a.lives = max(0, a.lives-1)
		a.mu.Unlock()
	}
}

func (c *accountCache) keepPacked(shard *accountShard, user userID, entry []byte) {
	if _, bucket := c.place(user); entry != nil && len(shard.packed) > 0 && shard.packed.bucket(bucket).put(entry) {
		shard.isTight = true
	}
}

// resizePacked grows a shard's table only as it fills, since the collector runs less often the more room it is left.
// It shrinks the table when the budget has fallen much.
func (c *accountCache) resizePacked(shard *accountShard) {
	old, most := shard.packed, c.budget()*9/20/accountShards/bucketBytes*bucketBytes
	has := int64(len(old))
	if mayGrow := has < most*7/8 && (shard.isTight || has == 0); !mayGrow && has <= most*9/8 {
		return
	}
	shard.packed = make(packedTable, min(most, max(has*3/2/bucketBytes, 16)*bucketBytes))
	c.packedBytes.Add(int64(len(shard.packed)) - has)
	old.each(func(user userID, entry []byte) { c.keepPacked(shard, user, entry) })
	shard.isTight = false
}

func (c *accountCache) isFull() bool { return c.used.Load() > c.budget()*2/5 }
func (c *accountCache) bytes() int64 { return c.used.Load() + c.packedBytes.Load() }
