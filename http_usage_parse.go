package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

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

func (f *form) parse(body field, u *usage) error {
	*u = usage{operation: f.operation, quantity: 1}
	if f.operation == opHold {
		u.ttl = defaultHoldTTL
	}
	var given uint // one bit for each required field
	err := body.eachField(func(member field) error {
		if i := slices.Index(f.required, member.name); i >= 0 {
			given |= 1 << i
		} else if !slices.Contains(f.optional, member.name) {
			return member.unknown(strings.Join(slices.Concat(f.required, f.optional), ", "))
		} else if member.isNull() && member.name != "quantity" {
			return nil // a null quantity is most likely a NaN, which must not bill 1
		}
		return f.parseField(member, u)
	})
	for i, name := range f.required {
		if err == nil && given&(1<<i) == 0 {
			err = missing(name)
		}
	}
	return err
}

func (f *form) parseField(member field, u *usage) (err error) {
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
		u.occurredAt, err = member.instant()
	case "ttl_seconds":
		var seconds int64
		seconds, err = member.integer(1, maxHoldSeconds)
		u.ttl = time.Duration(seconds) * time.Second
	}
	return err
}

// addHeaderKey takes Idempotency-Key, which clients send both quoted and bare.
func (u *usage) addHeaderKey(lines []string) error {
	for _, text := range lines {
		if strings.HasPrefix(text, `"`) {
			if unquoted, err := strconv.Unquote(text); err == nil {
				text = unquoted
			}
		}
		key, err := parseIdempotencyKey(text)
		if err != nil {
			return err
		}
		if u.key != "" && u.key != key {
			return invalid("idempotency_key", "differs from the Idempotency-Key header; send one key")
		}
		u.key = key
	}
	return nil
}

// onlyField returns the one field that a body must have.
func onlyField(body field, name string) (found field, err error) {
	err = body.eachField(func(member field) error {
		if found = member; member.name != name {
			return member.unknown(name)
		}
		return nil
	})
	if err == nil && found.raw == "" {
		err = missing(name)
	}
	return found, err
}

func parseBatch(body field) (items []batchItem, faults []itemFault, err error) {
	list, err := onlyField(body, "events")
	if err != nil {
		return nil, nil, err
	}
	events, err := list.items(maxBatchEvents)
	items = make([]batchItem, 0, len(events))
	for i, raw := range events {
		item := batchItem{index: i}
		if f, bad := errors.AsType[*fault](recordForm.parse(raw, &item.usage)); bad {
			faults = append(faults, itemFault{i, f})
		} else {
			items = append(items, item)
		}
	}
	return items, faults, err
}

const ruleFields = "daily_limit, monthly_limit, endpoint_limits, rate_limit, rate_window_seconds, enforce"

// A ruleEdit sets one of the rules, or clears it for null.
type ruleEdit func(*rules)

// orCleared parses a field, or gives the zero value for null.
func orCleared[T limit | int64 | endpointLimits | planName | bool](f field, parse func() (T, error)) (value T, err error) {
	if f.isNull() {
		return value, nil
	}
	return parse()
}

func parseRule(f field, known string) (ruleEdit, error) {
	switch f.name {
	case "daily_limit":
		l, err := orCleared(f, f.limit)
		return func(r *rules) { r.Daily = l }, err
	case "monthly_limit":
		l, err := orCleared(f, f.limit)
		return func(r *rules) { r.Monthly = l }, err
	case "rate_limit":
		l, err := orCleared(f, f.limit)
		return func(r *rules) { r.Rate = l }, err
	case "endpoint_limits":
		limits, err := orCleared(f, f.endpointLimits)
		return func(r *rules) { r.Endpoints, r.patterns = limits, compilePatterns(limits) }, err
	case "rate_window_seconds":
		seconds, err := orCleared(f, func() (int64, error) { return f.integer(1, maxWindowSeconds) })
		return func(r *rules) { r.RateWindow = seconds }, err
	case "enforce":
		if f.isNull() {
			return func(r *rules) { r.Enforce = nil }, nil
		}
		enforce, err := f.bool()
		return func(r *rules) { r.Enforce = &enforce }, err
	}
	return nil, f.unknown(known)
}

func parsePlan(body field, name planName) (*plan, error) {
	p := &plan{Name: planName(strings.Clone(string(name)))}
	return p, body.eachField(func(f field) error {
		// A plan that was read can be edited and sent back as it is.
		if f.name == "updated_at" || f.name == "name" && f.raw == strconv.Quote(string(name)) {
			return nil
		}
		edit, err := parseRule(f, ruleFields)
		if err == nil {
			edit(&p.rules)
		}
		return err
	})
}

func parseQuota(body field) (user userID, edit quotaEdit, err error) {
	var edits []quotaEdit
	err = body.eachField(func(f field) (err error) {
		if f.name == "user_id" {
			user, err = f.userID()
			return err
		}
		edit, err := parseQuotaField(f)
		edits = append(edits, edit)
		return err
	})
	switch {
	case err != nil:
		return "", nil, err
	case user == "":
		return "", nil, missing("user_id")
	case len(edits) == 0:
		return "", nil, &fault{code: codeMissingField, field: "daily_limit", detail: "the body sets nothing; add one of " + quotaFields}
	}
	return user, func(q *quota, today day) {
		for _, edit := range edits {
			edit(q, today)
		}
	}, nil
}

const quotaFields = ruleFields + ", plan, billing_day, suspended"

func parseQuotaField(f field) (quotaEdit, error) {
	switch f.name {
	case "plan":
		name, err := orCleared(f, func() (planName, error) { return fromText(f, parsePlanName) })
		return func(q *quota, _ day) { q.Plan = name }, err
	case "suspended":
		suspend, err := orCleared(f, f.bool)
		return func(q *quota, _ day) { q.Suspended = suspend }, err
	case "billing_day":
		dayOfMonth, err := orCleared(f, func() (int64, error) { return f.integer(1, 31) })
		return func(q *quota, today day) { q.Billing = q.Billing.changed(max(int(dayOfMonth), 1), today) }, err
	}
	edit, err := parseRule(f, "user_id, "+quotaFields)
	return func(q *quota, _ day) { edit(&q.rules) }, err
}

func parseUserKey(body field, days calendar) (*userKey, error) {
	k := new(userKey)
	err := body.eachField(func(f field) (err error) {
		switch f.name {
		case "user_id":
			k.User, err = f.userID()
		case "expires_at":
			if !f.isNull() {
				k.ExpiresAt, err = fromText(f, days.parseExpiry)
			}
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
