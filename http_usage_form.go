package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A form lists the fields that one kind of usage call takes.
type form struct {
	operation          operation
	required, optional []string
}

var (
	recordForm  = form{opRecord, []string{"user_id", "endpoint"}, []string{"quantity", "quantities", "idempotency_key", "occurred_at"}}
	consumeForm = form{opConsume, []string{"user_id", "endpoint"}, []string{"quantity", "quantities", "idempotency_key"}}
	checkForm   = form{opConsume, []string{"user_id"}, []string{"endpoint", "quantity", "quantities"}}
	holdForm    = form{opHold, []string{"user_id", "endpoint", "quantity"}, []string{"quantities", "ttl_seconds", "idempotency_key"}}
	settleForm  = form{opSettle, []string{"quantity"}, []string{"quantities", "idempotency_key"}}
)

func (f *form) parse(r *request) (*usage, error) {
	u := new(usage)
	if err := f.parseInto(u, r.body); err != nil {
		return nil, err
	}
	r.user = u.user
	return u, nil
}

func (f *form) parseWrite(r *request) (*usage, error) {
	u, err := f.parse(r)
	if err == nil {
		u.key, err = r.idempotencyKey(u.key)
	}
	return u, err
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
		if err == nil && given&(1<<i) == 0 && (name != "quantity" || u.quantities == nil) {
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
	case "quantities":
		u.quantities, err = member.quantities()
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

func (f field) quantities() (amounts, error) {
	all := make(amounts, 0, 4)
	err := f.eachField(func(member field) error {
		name, err := parseMeterName(f.name, member.name)
		switch {
		case err != nil:
			return err
		case name.isBuiltIn():
			return invalid(f.name, fmt.Sprintf("names %s, which is built in; quantity counts units, and each event is one of calls", name))
		case len(all) == maxQuantities:
			return invalid(f.name, fmt.Sprintf("must name at most %d meters", maxQuantities))
		}
		quantity, err := member.integer(0, maxQuantity)
		if err != nil {
			return invalid(f.name, "has a bad entry: "+err.Error())
		}
		i, _ := all.search(name)
		all = slices.Insert(all, i, amount{name, quantity})
		return nil
	})
	return all, err
}
