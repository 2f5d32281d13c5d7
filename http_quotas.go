package main

import (
	"context"
	"encoding/base64"
	"time"
)

type quotaRequest struct {
	user userID
	edit quotaEdit
}

const quotaFieldNames = limitFieldNames + ", plan, billing_day, suspended"

// parseQuota tries the body on a spare quota, so that its edit of the real one cannot fail.
func parseQuota(r *request) (quotaRequest, error) {
	var user userID
	body, fields := r.body, 0
	apply := func(q *quota, today day) error {
		return body.eachField(func(f field) (err error) {
			switch fields++; f.name {
			case "user_id":
				user, err = f.userID()
			case "plan":
				q.Plan, err = orCleared(f, func() (planName, error) { return fromText(f, parsePlanName) })
			case "suspended":
				q.Suspended, err = orCleared(f, f.bool)
			case "billing_day":
				dayOfMonth, err := orCleared(f, func() (int64, error) { return f.integer(1, 31) })
				q.Billing = q.Billing.changed(max(int(dayOfMonth), 1), today)
				return err
			default:
				return parseLimitField(f, &q.limitFields, "user_id, "+quotaFieldNames)
			}
			return err
		})
	}
	switch err := apply(new(quota), 0); {
	case err != nil:
		return quotaRequest{}, err
	case user == "":
		return quotaRequest{}, missing("user_id")
	case fields == 1:
		return quotaRequest{}, &fault{code: codeMissingField, field: "daily_limit", detail: "the body sets nothing; add one of " + quotaFieldNames}
	}
	r.user = user
	return quotaRequest{user, func(q *quota, today day) { _ = apply(q, today) }}, nil
}

// A quotaReply shows what applies to a user, and which of that is the user's own.
type quotaReply struct {
	User shownUser `json:"user_id"`
	Plan *planName `json:"plan"`
	limitsReply
	BillingDay int         `json:"billing_day"`
	Suspended  bool        `json:"suspended"`
	Overrides  limitFields `json:"overrides"`
	UpdatedAt  time.Time   `json:"updated_at"`
}

func newQuotaReply(user userID, t terms) quotaReply {
	q := t.quota
	return quotaReply{shownUser(user), nullIfZero(q.Plan), newLimitsReply(&t.limitFields), q.Billing.dayOfMonth(), q.Suspended, q.limitFields, q.UpdatedAt}
}

func (s *server) setQuota(ctx context.Context, in adminRequest[quotaRequest]) (quotaReply, error) {
	result, err := s.meter.setQuota(ctx, in.by, in.what.user, in.what.edit)
	if err != nil {
		return quotaReply{}, err
	}
	return newQuotaReply(in.what.user, result), nil
}

func (s *server) deleteQuota(ctx context.Context, in adminRequest[userID]) (noContent, error) {
	return noContent{}, s.meter.deleteQuota(ctx, in.by, in.what)
}

// A user's cursor is encoded because an id may hold "+", which a query reads as a space.
func encodeUserCursor(user userID) string { return base64.RawURLEncoding.EncodeToString([]byte(user)) }

func decodeUserCursor(cursor string) (userID, error) {
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	user, idErr := parseUserID(string(text))
	return user, firstError(err, idErr)
}

func parseQuotaList(r *request) (pageRequest[userID], error) { return parsePage(r, decodeUserCursor) }

type quotasReply struct {
	Quotas     []quotaReply `json:"quotas"`
	NextCursor *string      `json:"next_cursor"`
}

func (s *server) listQuotas(ctx context.Context, in pageRequest[userID]) (quotasReply, error) {
	p := newPage[quotaReply](in.size)
	err := s.meter.listQuotas(ctx, in.after, func(user userID, t terms) error { return p.add(newQuotaReply(user, t), encodeUserCursor(user)) })
	return quotasReply{p.items, p.next}, err
}

type statusRequest struct {
	user    userID
	isAdmin bool
}

func parseStatus(r *request) (statusRequest, error) {
	return statusRequest{r.user, r.actor != actor{}}, nil
}

type statusReply struct {
	decisionFields
	DailyLimit *int64        `json:"daily_limit"`
	ResetsAt   time.Time     `json:"resets_at"`
	Plan       *planName     `json:"plan"`
	Limits     []limitStatus `json:"limits"`

	// These are left out for a user who has no quota.
	BillingDay int          `json:"billing_day,omitzero"`
	Suspended  *bool        `json:"suspended,omitzero"`
	Overrides  *limitFields `json:"overrides,omitzero"` // Only the admin has any use for them.
}

func (s *server) status(ctx context.Context, in statusRequest) (reply statusReply, err error) {
	answer, q, err := s.meter.status(ctx, in.user)
	if err != nil {
		return reply, err
	}
	reply = statusReply{
		decisionFields: newDecisionFields(&answer), DailyLimit: answer.today().size.orNull(), ResetsAt: answer.today().resets.UTC(),
		Plan: nullIfZero(q.Plan), Limits: make([]limitStatus, 0, len(answer.gauges)),
	}
	for i := range answer.gauges {
		if g := &answer.gauges[i]; g.size != 0 {
			reply.Limits = append(reply.Limits, g.status())
		}
	}
	if !q.Deleted {
		reply.BillingDay, reply.Suspended, reply.Overrides = q.Billing.dayOfMonth(), &q.Suspended, nullUnless(in.isAdmin, q.limitFields)
	}
	return reply, nil
}
