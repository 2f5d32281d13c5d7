package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
)

// An operation is a kind of usage write. Its number is stored in receipts.
type operation uint8

const (
	opRecord operation = iota + 1
	opConsume
	opHold
	opSettle
)

// A usage is a request to record, consume, hold or settle.
type usage struct {
	work
	user   userID
	key    idempotencyKey
	ttl    time.Duration // of a hold
	target *target       // of a gate call, whose endpoint depends on the user's limits
}

// work is the part of a usage that its retry must repeat.
type work struct {
	operation  operation
	endpoint   endpoint
	quantity   int64
	occurredAt time.Time // of a late record, in UTC
	holdID     ulid.ULID // of a settle
}

// A receipt is the result of a write, kept for its retries.
type receipt struct {
	key idempotencyKey
	work
	id  ulid.ULID     // of the event or the hold
	ttl time.Duration // from the id's time until the receipt's 35 days begin
}

// An outcome is the answer to a usage. A record or a settle has no decision.
type outcome struct {
	decision
	id        ulid.ULID // of the event or the hold
	expires   time.Time // of the hold
	duplicate bool
}

// status decides a call of one unit to no endpoint, and measures all of the user's limits.
func (m *meter) status(ctx context.Context, user userID) (answer decision, q *quota, err error) {
	err = m.update(ctx, scope{users: []userID{user}}, func(drafts []draft) error {
		d := &drafts[0]
		answer, q = d.decide("", 1), d.terms.quota
		if endpoints := d.terms.Endpoints.all(); len(endpoints) > 0 {
			answer.gauges = d.measure(d.today, endpoints)
		}
		return nil
	})
	return answer, q, err
}

// check decides a call and changes nothing.
func (m *meter) check(ctx context.Context, u *usage) (answer decision, err error) {
	err = m.update(ctx, scope{users: []userID{u.user}}, func(drafts []draft) error {
		answer = drafts[0].decide(u.endpoint, u.quantity)
		return nil
	})
	return answer, err
}

// write carries out one usage. A refusal is an outcome, not an error.
func (m *meter) write(ctx context.Context, u *usage) (*outcome, error) {
	out := new(outcome)
	return out, m.update(ctx, scope{users: []userID{u.user}, writes: 1, usage: true}, func(drafts []draft) (err error) {
		*out, err = drafts[0].write(*u, m.steady)
		return err
	})
}

// A batchItem is a record and its place in the batch.
type batchItem struct {
	index int
	usage
}

// recordBatch stores all of a batch or none. Items that could not be parsed
// come as faults, so that one answer names every bad item.
func (m *meter) recordBatch(ctx context.Context, items []batchItem, unparsed []itemFault) (duplicates int, err error) {
	slices.SortFunc(items, func(a, b batchItem) int { return cmp.Or(cmp.Compare(a.user, b.user), a.index-b.index) })
	users := make([]userID, len(items))
	for i := range items {
		users[i] = items[i].user
	}
	err = m.update(ctx, scope{users: slices.Compact(users), writes: len(items), usage: true}, func(drafts []draft) error {
		faults := slices.Clone(unparsed)
		duplicates = 0
		for _, item := range items {
			if drafts[0].user != item.user {
				drafts = drafts[1:]
			}
			out, err := drafts[0].write(item.usage, m.steady)
			if f, refused := errors.AsType[*fault](err); refused {
				faults = append(faults, itemFault{item.index, f})
			} else if err != nil {
				return err
			} else if out.duplicate {
				duplicates++
			}
		}
		if len(faults) == 0 {
			return nil
		}
		slices.SortFunc(faults, func(a, b itemFault) int { return a.index - b.index })
		const detail = "nothing was stored; correct the events listed in errors and send the whole batch again"
		return &fault{code: codeInvalidBatch, field: "events", items: faults, detail: detail}
	})
	return duplicates, err
}

var errKeyReused = &fault{
	code: codeKeyReused, field: "idempotency_key",
	detail: "idempotency_key was used for another operation, endpoint, quantity or occurred_at; give each write its own key",
}

// write carries out one usage, unless its receipt shows that it was done.
func (d *draft) write(u usage, steady *steadyClock) (out outcome, err error) {
	var first *receipt
	if u.key != "" {
		first = d.receipt(u.key)
	}
	switch {
	case first != nil && first.work != u.work:
		return out, errKeyReused
	case u.operation == opHold:
		out = d.hold(&u, first)
	case first != nil:
		out = d.repeat(first)
	case u.operation == opConsume:
		out, err = d.consume(&u)
	case u.operation == opSettle:
		out, err = d.settle(&u)
	default:
		out.id, err = d.record(&u)
	}
	// A refusal has no id, and is not remembered.
	if u.key != "" && !out.id.IsZero() && (first == nil || !out.duplicate) {
		// Were the clock behind, the receipt would otherwise be removed early once it is right again.
		ttl := max(u.ttl, steady.now().Add(u.ttl).Sub(out.id.Timestamp()), out.expires.Sub(out.id.Timestamp()))
		d.changes.receipts = append(d.changes.receipts, receipt{u.key, u.work, out.id, ttl})
	}
	return out, err
}

// repeat answers as the first call was answered, with the user's limits as they stand now.
func (d *draft) repeat(first *receipt) outcome {
	out := outcome{id: first.id, duplicate: true}
	if first.operation == opConsume || first.operation == opHold {
		out.decision = d.decide(first.endpoint, 0)
		out.verdict = verdict{allowed: true, overLimit: !d.terms.enforced() && out.isPastALimit()}
	}
	return out
}

func (d *draft) record(u *usage) (ulid.ULID, error) {
	ev := event{day: d.today, endpoint: u.endpoint, quantity: u.quantity, occurredAt: u.occurredAt}
	if !u.occurredAt.IsZero() {
		if age := d.now.Sub(u.occurredAt); age > lateWindow || age < -maxEventLead {
			return ulid.ULID{}, invalid("occurred_at", fmt.Sprintf("must be from %d days back to 5 minutes ahead; it is now %s",
				lateDays, d.now.UTC().Format(time.RFC3339)))
		}
		ev.day = d.calendar.dayOf(u.occurredAt)
	}
	return d.charge(ev)
}

func (d *draft) consume(u *usage) (out outcome, err error) {
	name := u.endpoint
	if u.target != nil {
		if name, err = u.target.endpointUnder(d.terms.Endpoints); err != nil {
			return out, err
		}
	}
	if out.decision = d.decide(name, u.quantity); out.allowed {
		out.id, err = d.charge(event{day: d.today, endpoint: name, quantity: u.quantity})
		d.admit(&out.decision, u)
	}
	return out, err
}

// admit counts an allowed call in the user's window, and in the gauges that its answer shows.
func (d *draft) admit(answer *decision, u *usage) {
	for i := range answer.gauges {
		g := &answer.gauges[i]
		if g.per == perWindow {
			d.changes.admitted = g.rate()
		}
		if u.operation == opHold && g.per != perWindow {
			g.held += u.quantity
		} else {
			g.used += g.cost(u.quantity)
		}
	}
}
