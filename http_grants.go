package main

import (
	"context"
	"net/http"
	"strings"

	"github.com/oklog/ulid/v2"
)

func (s *server) parseGrant(r *request) (*grantRequest, error) {
	in := new(grantRequest)
	err := r.body.eachField(func(f field) (err error) {
		f.raw = strings.Clone(f.raw) // A cached grant must not keep its whole request in memory.
		switch f.name {
		case "user_id":
			in.User, err = f.userID()
		case "meter":
			in.Meter, err = f.meterName()
		case "quantity":
			in.Quantity, err = f.integer(1, maxQuantity)
		case "expires_at":
			in.ExpiresAt, err = s.parseExpiry(f)
		case "reason":
			in.Reason, err = f.optionalNote()
		case "idempotency_key":
			in.key, err = orCleared(f, func() (idempotencyKey, error) { return fromText(f, parseIdempotencyKey) })
		default:
			err = f.unknown("user_id, meter, quantity, expires_at, reason, idempotency_key")
		}
		return err
	})
	switch r.user = in.User; {
	case err != nil:
	case in.User == "":
		err = missing("user_id")
	case in.Meter == "":
		err = missing("meter")
	case in.Quantity == 0:
		err = missing("quantity")
	default:
		in.key, err = r.idempotencyKey(in.key)
	}
	return in, err
}

type addedGrantReply struct {
	grantRecord
	Duplicate bool `json:"duplicate,omitzero"`
}

func (addedGrantReply) head(http.Header) int { return http.StatusCreated }

func (s *server) addGrant(ctx context.Context, in adminRequest[*grantRequest]) (addedGrantReply, error) {
	added, duplicate, err := s.meter.addGrant(ctx, in.by, in.what)
	return addedGrantReply{added, duplicate}, err
}

type grantsReply struct {
	Grants     []grantRecord `json:"grants"`
	NextCursor *string       `json:"next_cursor"`
}

func (s *server) listGrants(ctx context.Context, in ownedList) (grantsReply, error) {
	if in.user == "" {
		return grantsReply{}, &fault{code: codeMissingField, field: "user_id", detail: "user_id is required; add it to the query"}
	}
	p := newPage[grantRecord](in.size)
	err := s.meter.listGrants(ctx, in.user, in.after, func(g grantRecord) error { return p.add(g, g.ID.String()) })
	return grantsReply{p.items, p.next}, err
}

func parseGrantPath(r *request) (ulid.ULID, error) {
	return parseULID("grant_id", r.PathValue("grant_id"))
}

func (s *server) withdrawGrant(ctx context.Context, in adminRequest[ulid.ULID]) (noContent, error) {
	return noContent{}, s.meter.withdrawGrant(ctx, in.by, in.what)
}
