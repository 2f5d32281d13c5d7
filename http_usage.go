package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

// The machine's calls: recording, deciding and holding usage.

type recordReply struct {
	Recorded  bool      `json:"recorded"`
	User      shownUser `json:"user_id"`
	Quantity  int64     `json:"quantity"`
	Day       date      `json:"day_key"`
	EventID   ulid.ULID `json:"event_id"`
	Duplicate bool      `json:"duplicate,omitzero"`
	Endpoint  endpoint  `json:"endpoint,omitzero"` // of a record
	HoldID    ulid.ULID `json:"hold_id,omitzero"`  // of a settle
}

func (r *recordReply) head(http.Header) int {
	if r.HoldID.IsZero() {
		return http.StatusCreated
	}
	return http.StatusOK
}

// record also serves a settle, which records what a hold was for.
func (s *server) record(ctx context.Context, u *usage) (recordReply, error) {
	out, err := s.meter.write(ctx, u)
	counted, _ := locateEvent(out.id)
	return recordReply{true, shownUser(u.user), u.quantity, date(counted), out.id, out.duplicate, u.endpoint, u.holdID}, err
}

func (s *server) check(ctx context.Context, u *usage) (decisionReply, error) {
	answer, err := s.meter.check(ctx, u)
	if err != nil {
		return decisionReply{}, err
	}
	return newDecisionReply(&outcome{decision: answer}), nil
}

type consumeReply struct {
	decisionReply
	EventID ulid.ULID `json:"event_id"`
}

func (s *server) consume(ctx context.Context, u *usage) (consumeReply, error) {
	out, err := s.meter.write(ctx, u)
	if err = s.orRefusal(out, err); err != nil {
		return consumeReply{}, err
	}
	return consumeReply{newDecisionReply(out), out.id}, nil
}

type holdReply struct {
	decisionReply
	HoldID    ulid.ULID `json:"hold_id"`
	ExpiresAt time.Time `json:"expires_at"`
}

func (r *holdReply) head(h http.Header) int {
	r.decisionReply.head(h)
	return http.StatusCreated
}

func (s *server) hold(ctx context.Context, u *usage) (holdReply, error) {
	out, err := s.meter.write(ctx, u)
	if err = s.orRefusal(out, err); err != nil {
		return holdReply{}, err
	}
	return holdReply{newDecisionReply(out), out.id, out.expires.UTC()}, nil
}

// parseHoldPath finds the hold of the path, and its user.
func (s *server) parseHoldPath(r *request) (u *usage, err error) {
	u = new(usage)
	if u.holdID, err = parseULID("hold_id", r.PathValue("hold_id")); err == nil {
		u.user, err = s.meter.holdUser(r.context(), u.holdID)
	}
	r.user = u.user
	return u, err
}

func (s *server) parseSettle(r *request) (*usage, error) {
	u, err := settleForm.parseWrite(r)
	if err != nil {
		return nil, err
	}
	path, err := s.parseHoldPath(r)
	u.user, u.holdID = path.user, path.holdID
	return u, err
}

func (s *server) releaseHold(ctx context.Context, u *usage) (noContent, error) {
	return noContent{}, s.meter.releaseHold(ctx, u.user, u.holdID)
}

type batchReply struct {
	Recorded   int `json:"recorded"`
	Duplicates int `json:"duplicates"`
}

func (s *server) recordBatch(ctx context.Context, b batchRequest) (batchReply, error) {
	duplicates, err := s.meter.recordBatch(ctx, b.items, b.faults)
	return batchReply{len(b.items) - duplicates, duplicates}, err
}

// A form lists the fields that one kind of usage call takes.
type form struct {
	operation          operation
	required, optional []string
}

var (
	recordForm  = form{opRecord, []string{"user_id", "endpoint"}, []string{"quantity", "idempotency_key", "occurred_at"}}
	consumeForm = form{opConsume, []string{"user_id", "endpoint"}, []string{"quantity", "idempotency_key"}}
	checkForm   = form{opConsume, []string{"user_id"}, []string{"endpoint", "quantity"}}
	holdForm    = form{opHold, []string{"user_id", "endpoint", "quantity"}, []string{"ttl_seconds", "idempotency_key"}}
	settleForm  = form{opSettle, []string{"quantity"}, []string{"idempotency_key"}}
)

func (f *form) parse(r *request) (*usage, error) {
	u := new(usage)
	if err := f.parseInto(u, r.body); err != nil {
		return nil, err
	}
	r.user = u.user
	return u, nil
}

// parseWrite also takes the Idempotency-Key header, which clients send both quoted and bare.
func (f *form) parseWrite(r *request) (*usage, error) {
	u, err := f.parse(r)
	if err != nil {
		return nil, err
	}
	for _, text := range r.Header["Idempotency-Key"] {
		if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
			text = unquoted
		}
		key, err := parseIdempotencyKey(text)
		if err != nil {
			return nil, err
		}
		if u.key != "" && u.key != key {
			return nil, invalid("idempotency_key", "differs from the Idempotency-Key header; send one key")
		}
		u.key = key
	}
	return u, nil
}

func (f *form) parseInto(u *usage, body field) error {
	if u.operation, u.quantity = f.operation, 1; f.operation == opHold {
		u.ttl = defaultHoldTTL
	}
	var given uint // one bit for each required field
	err := body.eachField(func(member field) error {
		if i := slices.Index(f.required, member.name); i >= 0 {
			given |= 1 << i
		} else if !slices.Contains(f.optional, member.name) {
			return member.unknown(strings.Join(slices.Concat(f.required, f.optional), ", "))
		} else if member.isNull() && member.name != "quantity" {
			return nil // A null quantity is most likely a NaN, which must not bill 1.
		}
		return parseUsageField(member, u)
	})
	for i, name := range f.required {
		if err == nil && given&(1<<i) == 0 {
			err = missing(name)
		}
	}
	return err
}

func parseUsageField(member field, u *usage) (err error) {
	switch member.name {
	case "user_id":
		u.user, err = member.userID()
	case "endpoint":
		u.endpoint, err = fromText(member, parseEndpoint)
	case "quantity":
		u.quantity, err = member.integer(0, maxQuantity)
	case "idempotency_key":
		u.key, err = fromText(member, parseIdempotencyKey)
	case "occurred_at":
		u.occurredAt, err = fromText(member, func(text string) (time.Time, error) { return parseInstant(member.name, text) })
	case "ttl_seconds":
		var seconds int64
		seconds, err = member.integer(1, maxHoldSeconds)
		u.ttl = time.Duration(seconds) * time.Second
	}
	return err
}

// A batchRequest has the events that could be parsed, and the faults of the others.
type batchRequest struct {
	items  []batchItem
	faults []itemFault
}

func parseBatch(r *request) (b batchRequest, err error) {
	if len(r.Header["Idempotency-Key"]) > 0 {
		return b, invalid("Idempotency-Key", "cannot cover a batch; give each event its own idempotency_key")
	}
	list, err := r.body.onlyField("events")
	if err != nil {
		return b, err
	}
	events, err := list.items(maxBatchEvents)
	b.items = make([]batchItem, 0, len(events))
	for i, raw := range events {
		item := batchItem{index: i}
		if f, bad := errors.AsType[*fault](recordForm.parseInto(&item.usage, raw)); bad {
			b.faults = append(b.faults, itemFault{i, f})
		} else {
			b.items = append(b.items, item)
		}
	}
	return b, err
}
