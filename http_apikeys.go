package main

import (
	"context"
	"net/http"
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
			k.ExpiresAt, err = orCleared(f, func() (time.Time, error) { return fromText(f, s.meter.calendar.parseExpiry) })
		case "name":
			if !f.isNull() && f.raw != `""` {
				k.Name, err = f.note()
			}
		default:
			err = f.unknown("user_id, name, expires_at")
		}
		return err
	})
	if err == nil && k.User == "" {
		err = missing("user_id")
	}
	return k, err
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
	Secret string `json:"key"`
}

func (createdKeyReply) head(http.Header) int { return http.StatusCreated }

func (s *server) createKey(ctx context.Context, in adminRequest[*apiKey]) (createdKeyReply, error) {
	secret, err := s.meter.createKey(ctx, in.by, in.what)
	return createdKeyReply{newKeyReply(in.what), secret}, err
}

type keysRequest struct {
	user userID // "" for everyone's
	pageRequest[ulid.ULID]
}

func parseKeyList(r *request) (in keysRequest, err error) {
	if r.query.Has("user_id") {
		r.user, err = parseUserID(r.query.Get("user_id"))
	}
	paging, pageErr := parsePage(r, ulid.ParseStrict)
	return keysRequest{r.user, paging}, firstError(err, pageErr)
}

type keysReply struct {
	Keys       []keyReply `json:"keys"`
	NextCursor *string    `json:"next_cursor"`
}

func (s *server) listKeys(ctx context.Context, in keysRequest) (keysReply, error) {
	p := newPage[keyReply](in.size)
	err := s.meter.listKeys(ctx, in.user, in.after, func(k *apiKey) error { return p.add(newKeyReply(k), k.ID.String()) })
	return keysReply{p.items, p.next}, err
}

func parseKeyPath(r *request) (ulid.ULID, error) { return parseULID("key_id", r.PathValue("key_id")) }

func (s *server) revokeKey(ctx context.Context, in adminRequest[ulid.ULID]) (noContent, error) {
	return noContent{}, s.meter.revokeKey(ctx, in.by, in.what)
}
