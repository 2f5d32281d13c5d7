package main

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"strconv"

	"github.com/oklog/ulid/v2"
)

// The admin's calls that void events, close days, erase users, and show what the admin has done.

type voidRequest struct {
	user   userID
	event  ulid.ULID
	reason string
}

func parseVoid(r *request) (in voidRequest, err error) {
	user, userErr := r.userFromPath()
	id, idErr := parseULID("event_id", r.PathValue("event_id"))
	why, err := r.body.onlyField("reason")
	if err = firstError(userErr, idErr, err); err != nil {
		return in, err
	}
	reason, err := why.note()
	return voidRequest{user, id, reason}, err
}

type voidReply struct {
	eventRecord
	Duplicate bool `json:"duplicate,omitzero"`
}

func (s *server) voidEvent(ctx context.Context, in adminRequest[voidRequest]) (voidReply, error) {
	voided, duplicate, err := s.meter.voidEvent(ctx, in.by, in.what.user, in.what.event, in.what.reason)
	return voidReply{voided, duplicate}, err
}

func parseClose(r *request) (day, error) {
	through, err := r.body.onlyField("through")
	if err != nil {
		return 0, err
	}
	return fromText(through, func(text string) (day, error) { return parseDay("through", text) })
}

func (s *server) closeDays(ctx context.Context, in adminRequest[day]) (closeRecord, error) {
	closed, err := s.meter.closeThrough(ctx, in.by, in.what)
	return closeRecord{new(date(closed))}, err
}

func (s *server) reopenDays(ctx context.Context, in adminRequest[nothing]) (closeRecord, error) {
	closed, err := s.meter.reopen(ctx, in.by)
	return closeRecord{nullIfZero(date(closed))}, err
}

type erasedReply struct {
	ErasedAs userID `json:"erased_as"`
}

func (s *server) eraseUser(ctx context.Context, in adminRequest[userID]) (erasedReply, error) {
	heir, err := s.meter.erase(ctx, in.by, in.what)
	return erasedReply{heir}, err
}

const auditCursorBase = 36

func parseAuditList(r *request) (pageRequest[uint64], error) {
	in, err := parsePage(r, func(cursor string) (uint64, error) { return strconv.ParseUint(cursor, auditCursorBase, 64) })
	if r.query.Get("cursor") == "" {
		in.after = math.MaxUint64
	}
	return in, err
}

type auditReply struct {
	Entries    []json.RawMessage `json:"entries"`
	NextCursor *string           `json:"next_cursor"`
}

func (s *server) listAudit(ctx context.Context, in pageRequest[uint64]) (auditReply, error) {
	p := newPage[json.RawMessage](in.size)
	err := s.meter.listAudit(ctx, position(in.after), func(at position, entry json.RawMessage) error {
		return p.add(bytes.Clone(entry), strconv.FormatUint(uint64(at), auditCursorBase))
	})
	return auditReply{p.items, p.next}, err
}
