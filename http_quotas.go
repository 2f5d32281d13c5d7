package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

const quotaFieldNames = limitFieldNames + ", plan, next_plan, next_plan_on, parent, billing_day, cycle_start, suspended"

func parseQuota(r *request) (*quotaEdit, error) {
	edit, fields := new(quotaEdit), 0
	err := r.body.eachField(func(f field) error {
		fields++
		return parseQuotaField(f, edit)
	})
	dryRun, notBool := strconv.ParseBool(cmp.Or(r.query.Get("dry_run"), strconv.FormatBool(r.query.Has("dry_run"))))
	switch r.user, edit.dryRun = edit.user, dryRun; {
	case err != nil:
		return nil, err
	case notBool != nil:
		return nil, invalid("dry_run", "must be true or false")
	case edit.user == "":
		return nil, missing("user_id")
	case fields == 1:
		return nil, &fault{code: codeMissingField, field: "daily_limit", detail: "the body sets nothing; add one of " + quotaFieldNames}
	}
	return edit, checkSpellings(edit.limits.on(limitFields{}))
}

func parseQuotaField(f field, edit *quotaEdit) (err error) {
	plan := func() (planName, error) { return fromText(f, parsePlanName) }
	switch f.name {
	case "user_id":
		edit.user, err = f.userID()
	case "plan":
		edit.plan, err = pointerTo(orCleared(f, plan))
	case "next_plan":
		edit.nextPlan, err = pointerTo(orCleared(f, plan))
	case "next_plan_on":
		edit.nextPlanOn, err = pointerTo(orCleared(f, f.day))
	case "parent":
		f.raw = strings.Clone(f.raw) // A cached quota must not keep its whole request in memory.
		edit.parent, err = pointerTo(orCleared(f, f.userID))
	case "suspended":
		edit.suspended, err = pointerTo(orCleared(f, f.bool))
	case "billing_day":
		var dayOfMonth int64
		dayOfMonth, err = orCleared(f, func() (int64, error) { return f.integer(1, 31) })
		edit.billingDay = max(int(dayOfMonth), 1)
	case "cycle_start":
		edit.cycleStart, err = orCleared(f, f.day)
	default:
		return parseLimitField(f, &edit.limits, "user_id, "+quotaFieldNames)
	}
	return renamed(err, f.name)
}

type dateRange struct {
	From date `json:"from"`
	To   date `json:"to"`
}

func newDateRange(days span) dateRange { return dateRange{date(days.from), date(days.to)} }

// quotaFields are what a quota's reply and a status have in common.
type quotaFields struct {
	Plan       *planName `json:"plan"`
	NextPlan   planName  `json:"next_plan,omitzero"`
	NextPlanOn date      `json:"next_plan_on,omitzero"`
	Parent     shownUser `json:"parent,omitzero"`
	Members    int       `json:"members,omitzero"`
	Cycle      dateRange `json:"cycle"`
}

func newQuotaFields(q *quota, today day) quotaFields {
	return quotaFields{nullIfZero(q.Plan), q.NextPlan, date(q.NextPlanOn), shownUser(q.Parent), q.Members, newDateRange(q.Billing.cycle(today))}
}

// A quotaReply shows what applies to a user, and which of that is the user's own.
type quotaReply struct {
	User shownUser `json:"user_id"`
	quotaFields
	limitsReply
	BillingDay    int         `json:"billing_day"`
	PreviousCycle dateRange   `json:"previous_cycle"`
	Suspended     bool        `json:"suspended"`
	Overrides     limitFields `json:"overrides"`
	UpdatedAt     time.Time   `json:"updated_at"`
}

func newQuotaReply(s quotaState) quotaReply {
	q, fields := s.quota, newQuotaFields(s.quota, s.today)
	return quotaReply{
		shownUser(s.user), fields, newLimitsReply(&s.limitFields, s.limits(nil, s.endpoints()...)),
		q.Billing.dayOfMonth(), newDateRange(q.Billing.cycle(day(fields.Cycle.From) - 1)), q.Suspended, q.limitFields, q.UpdatedAt,
	}
}

func (s *server) setQuota(ctx context.Context, in adminRequest[*quotaEdit]) (quotaReply, error) {
	result, err := s.meter.setQuota(ctx, in.by, in.what)
	if err != nil {
		return quotaReply{}, err
	}
	return newQuotaReply(result), nil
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

type quotasRequest struct {
	parent userID // "" for everyone
	pageRequest[userID]
}

func parseQuotaList(r *request) (quotasRequest, error) {
	parent, err := r.userFromQuery("parent")
	paging, pageErr := parsePage(r, decodeUserCursor)
	return quotasRequest{parent, paging}, firstError(err, pageErr)
}

type quotasReply struct {
	Quotas     []quotaReply `json:"quotas"`
	NextCursor *string      `json:"next_cursor"`
}

func (s *server) listQuotas(ctx context.Context, in quotasRequest) (quotasReply, error) {
	p := newPage[quotaReply](in.size)
	err := s.meter.listQuotas(ctx, in.parent, in.after, func(q quotaState) error { return p.add(newQuotaReply(q), encodeUserCursor(q.user)) })
	return quotasReply{p.items, p.next}, err
}
