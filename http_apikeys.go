package main

import (
	"context"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

func (s *server) parseAPIKey(r *request) (*apiKey, error) {
	k := new(apiKey)
	err := r.body.eachField(func(f field) (err error) {
		switch f.name {
		case "user_id":
			k.User, err = f.userID()
		case "expires_at":
			k.ExpiresAt, err = s.parseExpiry(f)
		case "name":
			k.Name, err = f.optionalNote()
		case "key_sha256":
			k.hash, err = orCleared(f, f.keyHash)
		default:
			err = f.unknown("user_id, name, expires_at, key_sha256")
		}
		return err
	})
	if err == nil && k.User == "" {
		err = missing("user_id")
	}
	return k, err
}

func (s *server) parseExpiry(f field) (time.Time, error) {
	return orCleared(f, func() (time.Time, error) { return fromText(f, s.meter.calendar.parseExpiry) })
}

func (f field) keyHash() (hash keyHash, err error) {
	text, err := f.text()
	// sha256sum prints the name of its input after the hash.
	digits, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	decoded, hexErr := hex.DecodeString(digits)
	switch copy(hash[:], decoded); {
	case err != nil || hexErr != nil || len(decoded) != len(hash) || hash == keyHash{}:
		return hash, invalid(f.name, "must be the SHA-256 of the key, as 64 hex digits in quotes")
	case hash == hashKey("") || hash == hashKey("\n"):
		return hash, invalid(f.name, "is the hash of an empty key; check what was hashed")
	}
	return hash, nil
}

type keyReply struct {
	ID        ulid.ULID  `json:"key_id"`
	User      shownUser  `json:"user_id"`
	Name      *string    `json:"name"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

func newKeyReply(k *apiKey) keyReply {
	return keyReply{k.ID, shownUser(k.User), nullIfZero(k.Name), k.CreatedAt, nullUnless(!k.ExpiresAt.IsZero(), k.ExpiresAt)}
}

type createdKeyReply struct {
	keyReply
	Secret string `json:"key,omitzero"`
}

func (createdKeyReply) head(http.Header) int { return http.StatusCreated }

func (s *server) createKey(ctx context.Context, in adminRequest[*apiKey]) (createdKeyReply, error) {
	secret, err := s.meter.createKey(ctx, in.by, in.what)
	return createdKeyReply{newKeyReply(in.what), secret}, err
}

type keysReply struct {
	Keys       []keyReply `json:"keys"`
	NextCursor *string    `json:"next_cursor"`
}

func (s *server) listKeys(ctx context.Context, in ownedList) (keysReply, error) {
	p := newPage[keyReply](in.size)
	err := s.meter.listKeys(ctx, in.user, in.after, func(k *apiKey) error { return p.add(newKeyReply(k), k.ID.String()) })
	return keysReply{p.items, p.next}, err
}

func parseKeyPath(r *request) (ulid.ULID, error) { return parseULID("key_id", r.PathValue("key_id")) }

func (s *server) revokeKey(ctx context.Context, in adminRequest[ulid.ULID]) (noContent, error) {
	return noContent{}, s.meter.revokeKey(ctx, in.by, in.what)
}
