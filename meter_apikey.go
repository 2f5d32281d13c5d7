package main

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"
)

// userKeyPrefix lets people and secret scanners recognise a key.
const userKeyPrefix = "mtr_"

// A keyHash stands for a secret. User keys have 130 random bits, so a fast hash is enough.
type keyHash [sha256.Size]byte

func hashKey(secret string) keyHash {
	var onStack [128]byte
	return sha256.Sum256(append(onStack[:0], secret...))
}

// A userKey is all that is stored about a key, which itself is not.
type userKey struct {
	ID        ulid.ULID `json:"key_id"`
	User      userID    `json:"user_id"`
	Name      string    `json:"name,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// A keyCache holds keys that exist, so unknown ones take no memory.
type keyCache struct {
	mu          sync.RWMutex
	owners      map[keyHash]keyOwner
	revocations uint64 // a lookup that overlaps a revocation must not be cached

	revoking sync.Mutex
}

type keyOwner struct {
	user    userID
	expires int64 // Unix milliseconds, or 0
}

func (m *meter) createKey(by actor, k *userKey) (secret string, err error) {
	secret = userKeyPrefix + rand.Text()
	err = m.transact(scope{writes: 1}, func(t *txn) error {
		if !k.ExpiresAt.IsZero() && !k.ExpiresAt.After(t.now) {
			return invalid("expires_at", "must be in the future")
		}
		k.ID, k.CreatedAt = newULID(t.now), t.timestamp()
		t.putUserKey(hashKey(secret), k)
		t.audit(by, "key.create", k.ID.String(), nil, encodeDocument(k))
		return nil
	})
	return secret, err
}

func (m *meter) revokeKey(by actor, id ulid.ULID) error {
	cache := &m.userKeys
	cache.revoking.Lock()
	defer cache.revoking.Unlock()
	hash, k, err := m.store.userKeyByID(id)
	if k == nil {
		return firstError(err, notFound("there is no such key; GET /keys lists those that are not revoked"))
	}
	err = m.transact(scope{writes: 1}, func(t *txn) error {
		t.deleteUserKey(hash, k)
		t.audit(by, "key.revoke", id.String(), encodeDocument(k), nil)
		return nil
	})
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.revocations++
	delete(cache.owners, hash)
	return err
}

// keyUser returns the holder of a live key, or "" for any other text.
func (m *meter) keyUser(secret string, now time.Time) (userID, error) {
	if !strings.HasPrefix(secret, userKeyPrefix) {
		return "", nil
	}
	hash, cache := hashKey(secret), &m.userKeys
	cache.mu.RLock()
	owner, cached := cache.owners[hash]
	revocations := cache.revocations
	cache.mu.RUnlock()
	if !cached {
		k, err := m.store.userKey(hash)
		if k == nil {
			return "", err
		}
		if owner.user = k.User; !k.ExpiresAt.IsZero() {
			owner.expires = k.ExpiresAt.UnixMilli()
		}
		cache.add(hash, owner, revocations)
	}
	if owner.expires != 0 && now.UnixMilli() >= owner.expires {
		return "", nil
	}
	return owner.user, nil
}

func (c *keyCache) add(hash keyHash, owner keyOwner, revocations uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revocations != c.revocations {
		return
	}
	if len(c.owners) >= maxCachedUserKeys {
		for random := range c.owners {
			delete(c.owners, random)
			break
		}
	}
	c.owners[hash] = owner
}
