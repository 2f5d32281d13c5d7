package main

import (
	"context"
	"sync"
)

// A keyOwnerCache holds only API keys that exist, so unknown ones take no memory.
type keyOwnerCache struct {
	mu          sync.RWMutex
	owners      map[keyHash]keyOwner
	revocations uint64 // A lookup that overlaps a revocation must not be cached.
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
	if owner.user = k.User; !k.ExpiresAt.IsZero() {
		owner.expires = k.ExpiresAt.UnixMilli()
	}
	cache.add(hash, owner, revocations)
	return owner, nil
}

func (c *keyOwnerCache) add(hash keyHash, owner keyOwner, revocations uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revocations != c.revocations {
		return
	}
	if len(c.owners) >= maxCachedAPIKeys {
		for random := range c.owners {
			delete(c.owners, random)
			break
		}
	}
	c.owners[hash] = owner
}

// forget drops a key from the cache once its revocation is on disk.
func (c *keyOwnerCache) forget(hash keyHash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revocations++
	delete(c.owners, hash)
}
