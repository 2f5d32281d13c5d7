package main

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// A windowTable holds users' fixed windows within a budget of bytes. It is apart from
// the cache of accounts, since an account can be loaded again and a window cannot.
type windowTable struct {
	seed        maphash.Seed // secret, so that nobody can aim users at one shard
	shardBudget int
	shards      [32]windowShard
	borrowed    *atomic.Int64
	evictions   atomic.Int64
}

type windowShard struct {
	mu    sync.Mutex
	users map[userID][]window
	bytes int
}

func newWindowTable(budget int64, borrowed *atomic.Int64) *windowTable {
	t := &windowTable{seed: maphash.MakeSeed(), borrowed: borrowed}
	t.shardBudget = int(budget) / len(t.shards)
	return t
}

func (t *windowTable) lockShard(user userID) *windowShard {
	shard := &t.shards[maphash.String(t.seed, string(user))%uint64(len(t.shards))]
	shard.mu.Lock()
	return shard
}

// get returns a list that is replaced, never changed.
func (t *windowTable) get(user userID) []window {
	shard := t.lockShard(user)
	defer shard.mu.Unlock()
	return shard.users[user]
}

// set keeps the user's id, which must not point into a request.
func (t *windowTable) set(user userID, windows []window, now time.Time) {
	shard := t.lockShard(user)
	defer shard.mu.Unlock()
	defer func(before int) { t.borrowed.Add(int64(shard.bytes - before)) }(shard.bytes)
	if len(windows) == 0 {
		shard.drop(user)
		return
	}
	shard.bytes += windowBytes(user, windows) - windowBytes(user, shard.users[user])
	shard.users = with(shard.users, user, windows)
	for shard.bytes > t.shardBudget && len(shard.users) > 1 {
		victim, used := shard.leastUsed(user, now)
		if shard.drop(victim); used > 0 {
			t.evictions.Add(1)
		}
	}
}

func (s *windowShard) drop(user userID) {
	s.bytes -= windowBytes(user, s.users[user])
	delete(s.users, user)
}

// leastUsed samples the users but one. Dropping a window resets its count, so those who have counted most go last.
func (s *windowShard) leastUsed(spared userID, now time.Time) (victim userID, least int64) {
	const sample = 16
	least, seen := math.MaxInt64, 0
	for user, windows := range s.users {
		var used int64
		for _, w := range windows {
			if w.ends.After(now) {
				used = max(used, w.used)
			}
		}
		if user != spared && used < least {
			victim, least = user, used
		}
		if seen++; seen == sample || least == 0 {
			break
		}
	}
	return victim, least
}

func windowBytes(user userID, windows []window) int {
	if windows == nil {
		return 0
	}
	bytes := mapEntryBytes(unsafe.Sizeof(windows)) + textBytes(string(user)) + sliceBytes(windows)
	for i := range windows {
		bytes += textBytes(string(windows[i].endpoint))
	}
	return bytes
}

func (t *windowTable) size() (users int64) {
	for i := range t.shards {
		shard := &t.shards[i]
		shard.mu.Lock()
		users += int64(len(shard.users))
		shard.mu.Unlock()
	}
	return users
}
