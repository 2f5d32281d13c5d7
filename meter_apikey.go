package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"github.com/oklog/ulid/v2"
)

// apiKeyPrefix lets people and secret scanners recognise a key.
const apiKeyPrefix = "mtr_"

// A keyHash is stored and compared in place of a secret. API keys have 130 random bits, so a fast hash is enough.
type keyHash [sha256.Size]byte

func hashKey(secret string) keyHash {
	var onStack [128]byte
	return sha256.Sum256(append(onStack[:0], secret...))
}

// An apiKey is all that is stored about a user's key. The secret itself is not.
type apiKey struct {
	ID        ulid.ULID `json:"key_id"`
	User      userID    `json:"user_id"`
	Name      string    `json:"name,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	hash      keyHash
}

// A keyOwner is the part of an apiKey that each call needs.
type keyOwner struct {
	user    userID
	key     ulid.ULID
	expires int64 // Unix milliseconds, or 0 for never
}

func (k *apiKey) owner() keyOwner {
	if k.ExpiresAt.IsZero() {
		return keyOwner{k.User, k.ID, 0}
	}
	return keyOwner{k.User, k.ID, k.ExpiresAt.UnixMilli()}
}

var errKeyExists = &fault{code: codeKeyExists, field: "key_sha256", detail: "a key with this hash exists already; GET /keys lists them"}

// createKey fills in the key's id and time. It returns a new secret, unless the key came with the hash of one.
func (m *meter) createKey(ctx context.Context, by actor, k *apiKey) (secret string, err error) {
	if k.hash == (keyHash{}) {
		secret = apiKeyPrefix + rand.Text()
		k.hash = hashKey(secret)
	}
	err = m.updateUser(ctx, k.User, func(d *draft) error {
		if !k.ExpiresAt.IsZero() && !k.ExpiresAt.After(d.now) {
			return invalid("expires_at", "must be in the future")
		}
		k.ID, k.CreatedAt = newULID(d.now), d.timestamp()
		d.changes.addedKey, d.changes.audit = k, d.audit(by, "key.create", k.ID.String(), nil, k)
		return nil
	})
	return secret, err
}

var errNoKey = notFound("there is no such key; GET /keys lists those that are not revoked")

func (m *meter) revokeKey(ctx context.Context, by actor, id ulid.ULID) error {
	var k *apiKey
	err := m.ledger.read(ctx, func(v view) (err error) {
		k, err = v.apiKey(id)
		return err
	})
	if err != nil {
		return err
	} else if k == nil {
		// An earlier try may have revoked it. Only an update waits until a failover cannot bring it back.
		return m.update(ctx, scope{writes: 1}, func(drafts) error { return errNoKey })
	}
	return m.updateUser(ctx, k.User, func(d *draft) error {
		if d.changes.revokedKey = d.account.apiKey(id); d.changes.revokedKey == nil {
			return errNoKey // Another call revoked it meanwhile.
		}
		d.changes.audit = d.audit(by, "key.revoke", id.String(), k, nil)
		return nil
	})
}

func (m *meter) listKeys(ctx context.Context, user userID, after ulid.ULID, visit func(*apiKey) error) error {
	return m.ledger.read(ctx, func(v view) error { return v.apiKeys(user, after, visit) })
}

// liveKey returns the owner of a live key, or the zero value for any other text.
func (m *meter) liveKey(ctx context.Context, secret string, now time.Time) (keyOwner, error) {
	if secret == "" {
		return keyOwner{}, nil
	}
	owner, err := m.ledger.keyOwner(ctx, hashKey(secret))
	if owner.expires != 0 && now.UnixMilli() >= owner.expires {
		return keyOwner{}, err
	}
	return owner, err
}
