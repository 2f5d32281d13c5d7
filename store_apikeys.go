package main

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A keyOwnerCache holds only API keys that exist, so unknown ones take no memory.
type keyOwnerCache struct {
	mu            sync.RWMutex
	owners        map[keyHash]keyOwner
	bytes, budget int
	borrowed      *atomic.Int64
	revocations   uint64 // A lookup that overlaps a revocation must not be cached.
}

func (l *embeddedLedger) keyOwner(ctx context.Context, hash keyHash) (keyOwner, error) {
	cache := &l.keyOwners
	cache.mu.RLock()
	owner, cached := cache.owners[hash]
	revocations := cache.revocations
	cache.mu.RUnlock()
	if cached {
		return owner, nil
	}
	k, err := l.store.apiKeyByHash(hash[:])
	if err = firstError(ctx.Err(), err); k == nil || err != nil {
		return owner, hideDamage(err)
	}
	owner = k.owner()
	cache.add(hash, owner, revocations)
	return owner, nil
}

func (c *keyOwnerCache) add(hash keyHash, owner keyOwner, revocations uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revocations != c.revocations {
		return
	}
	c.drop(hash)
	c.owners = with(c.owners, hash, owner)
	c.grow(owner.bytes())
	for random := range c.owners {
		if c.bytes <= c.budget {
			break
		}
		c.drop(random)
	}
}

func (c *keyOwnerCache) drop(hash keyHash) {
	if owner, cached := c.owners[hash]; cached {
		c.grow(-owner.bytes())
		delete(c.owners, hash)
	}
}

func (c *keyOwnerCache) grow(bytes int) {
	c.bytes += bytes
	c.borrowed.Add(int64(bytes))
}

func (o keyOwner) bytes() int { return mapEntryBytes(unsafe.Sizeof(o)+16) + textBytes(string(o.user)) }

// forget drops a key from the cache once its revocation is on disk.
func (c *keyOwnerCache) forget(hash keyHash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revocations++
	c.drop(hash)
}
