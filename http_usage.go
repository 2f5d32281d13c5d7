package main

import (
	"context"
	"net/http"
	"time"

	"github.com/oklog/ulid/v2"
)

// The machine's calls: recording, deciding and holding usage.

type recordReply struct {
	Recorded   bool      `json:"recorded"`
	User       shownUser `json:"user_id"`
	Quantity   int64     `json:"quantity"`
	Quantities amounts   `json:"quantities,omitempty"`
	Day        date      `json:"day_key"`
	EventID    ulid.ULID `json:"event_id"`
	Duplicate  bool      `json:"duplicate,omitzero"`
	Endpoint   endpoint  `json:"endpoint,omitzero"` // of a record
	HoldID     ulid.ULID `json:"hold_id,omitzero"`  // of a settle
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
	return recordReply{true, shownUser(u.user), u.quantity, u.quantities, date(counted), out.id, out.duplicate, u.endpoint, u.holdID}, err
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
	return noContent{}, s.meter.releaseHold(ctx, u)
}
