package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
)

// An operation is a kind of write that can be retried. Its number is stored in receipts.
type operation uint8

const (
	opRecord operation = iota + 1
	opConsume
	opHold
	opSettle
	opGrant
	opGate // a consume whose receipt is needed for only repeatWindow, and is in no backup
)

// repeatWindow is how long a proxy may ask again about one request for free.
const repeatWindow = 60 * time.Second

// A usage is a request to record, consume, hold or settle.
type usage struct {
	work
	user   userID
	key    idempotencyKey
	ttl    time.Duration // of a hold
	target *target       // of a gate call, whose endpoint depends on the user's limits
	apiKey ulid.ULID     // of a gate call
}

// work is the part of a write that its retry must repeat. A grant has its meter as the endpoint, and its expiry as the time.
type work struct {
	operation  operation
	endpoint   endpoint
	quantity   int64
	quantities amounts
	occurredAt time.Time // of a late record, in UTC
	holdID     ulid.ULID // of a settle
}

func (w *work) tally() tally { return tally{total: total{1, w.quantity}, Quantities: w.quantities} }

func (w *work) equal(other *work) bool {
	return w.operation == other.operation && w.endpoint == other.endpoint && w.quantity == other.quantity &&
		slices.Equal(w.quantities, other.quantities) && w.occurredAt.Equal(other.occurredAt) && w.holdID == other.holdID
}

// A receipt is the result of a write, kept for its retries.
type receipt struct {
	key idempotencyKey
	work
	id  ulid.ULID     // of the event, the hold or the grant
	ttl time.Duration // from the id's time until the receipt's 35 days begin
}

// An outcome is the answer to a usage. A record or a settle has no decision.
type outcome struct {
	decision
	id        ulid.ULID // of the event or the hold
	expires   time.Time // of the hold
	duplicate bool
	moved     bool // The event's own day was closed, so it counts today.
}

// write carries out one usage. A refusal is an outcome, not an error.
func (m *meter) write(ctx context.Context, u *usage) (*outcome, error) {
	out := new(outcome)
	return out, m.update(ctx, scope{users: []userID{u.user}, writes: 1, usage: true, calls: []*usage{u}}, func(all drafts) (err error) {
		*out, err = all.of(u.user).write(u, m.steady)
		return err
	})
}

// writeBatch carries out usages in order, and stores all that they change or nothing. It gives each outcome to note, perhaps
// more than once. Those that could not be parsed are nil and come as faults, so that one answer names every bad item.
func (m *meter) writeBatch(ctx context.Context, items []*usage, unparsed []itemFault, note func(index int, out *outcome)) error {
	parsed := slices.DeleteFunc(slices.Clone(items), func(u *usage) bool { return u == nil })
	users := make([]userID, len(parsed))
	for i, u := range parsed {
		users[i] = u.user
	}
	slices.Sort(users)
	return m.update(ctx, scope{users: slices.Compact(users), writes: len(parsed), usage: true, calls: parsed}, func(all drafts) (err error) {
		faults, out := slices.Clone(unparsed), new(outcome)
		for i, u := range items {
			if u == nil {
				continue
			}
			if *out, err = all.of(u.user).write(u, m.steady); err == nil {
				note(i, out)
			} else if f, refused := errors.AsType[*fault](err); refused {
				faults = append(faults, itemFault{i, f})
			} else {
				return err
			}
		}
		if len(faults) == 0 {
			return nil
		}
		slices.SortFunc(faults, func(a, b itemFault) int { return a.index - b.index })
		const detail = "nothing was stored; correct the events listed in errors and send the whole batch again"
		return &fault{code: codeInvalidBatch, field: "events", items: faults, detail: detail}
	})
}

var errKeyReused = &fault{
	code: codeKeyReused, field: "idempotency_key",
	detail: "idempotency_key was used for another operation, endpoint, quantity, quantities or occurred_at; give each write its own key",
}

// earlierTry returns the receipt of a write that was made before, or nil.
func (d *draft) earlierTry(key idempotencyKey, w *work) (*receipt, error) {
	if key == "" {
		return nil, nil
	}
	switch first := d.receipt(key); {
	case first == nil || first.operation == opGate && d.now.Sub(first.id.Timestamp()) >= repeatWindow:
		return nil, nil
	case !first.equal(w):
		return nil, errKeyReused
	default:
		return first, nil
	}
}

// keepReceipt notes a write whose result lasts for some time from now.
func (d *draft) keepReceipt(key idempotencyKey, w *work, id ulid.ULID, lasts time.Duration, steady *steadyClock) {
	if key != "" {
		// Were the clock behind, the receipt would otherwise be removed early once it is right again.
		ttl := max(0, d.timestamp().Sub(id.Timestamp()), steady.now().Sub(id.Timestamp())) + lasts
		d.changes.receipts = append(d.changes.receipts, receipt{key, *w, id, ttl})
	}
}

// write carries out one usage, unless its receipt shows that it was done.
func (d *draft) write(u *usage, steady *steadyClock) (out outcome, err error) {
	first, err := d.earlierTry(u.key, &u.work)
	switch err = firstError(d.user.checkWritable(), d.checkQuantities(u.quantities), err); {
	case err != nil:
	case u.operation == opHold:
		out, err = d.hold(u, first)
	case first != nil:
		out = d.repeat(first)
	case u.operation == opSettle:
		out, err = d.settle(u)
	case u.operation == opRecord:
		out, err = d.record(u)
	default:
		out, err = d.consume(u)
	}
	// A refusal has no id, and is not remembered.
	if !out.id.IsZero() && (first == nil || !out.duplicate) {
		d.keepReceipt(u.key, &u.work, out.id, u.ttl, steady)
	}
	return out, err
}

// repeat answers as the first call was answered, with the user's limits as they stand now.
func (d *draft) repeat(first *receipt) outcome {
	out := outcome{id: first.id, duplicate: true}
	if first.operation != opRecord && first.operation != opSettle {
		out.decision = d.decide(named(first.endpoint), new(first.tally()))
		out.verdict = verdict{allowed: true, overLimit: out.isInOverage()}
	}
	return out
}

func (u *usage) event(on day) event {
	ev := event{day: on, endpoint: u.endpoint, quantity: u.quantity, quantities: u.quantities, occurredAt: u.occurredAt, apiKey: u.apiKey}
	if u.operation != opGate {
		ev.key = u.key
	}
	return ev
}

func (d *draft) record(u *usage) (out outcome, err error) {
	ev, age := u.event(d.today), time.Duration(0)
	if !u.occurredAt.IsZero() {
		if age = d.now.Sub(u.occurredAt); age > lateWindow || age < -maxEventLead {
			return out, invalid("occurred_at", fmt.Sprintf("must be from %d days back to 5 minutes ahead; it is now %s",
				lateDays, d.now.UTC().Format(time.RFC3339)))
		}
		ev.day = d.calendar.dayOf(u.occurredAt)
	}
	for payer := range d.and(d.pool) {
		payer.countRecorded(u.endpoint, new(u.tally()), age)
	}
	out.moved = ev.day <= d.closedThrough
	out.id, err = d.charge(ev, d.pool)
	return out, err
}

func (d *draft) consume(u *usage) (out outcome, err error) {
	ev, cost, name := u.event(d.today), u.tally(), named(u.endpoint)
	if u.target != nil {
		if name, err = d.nameTarget(u.target); err != nil {
			return out, err
		}
	}
	if out.decision = d.decide(name, &cost); out.allowed {
		d.admit(&out.decision, name, &cost, false)
		ev.endpoint, ev.pooledAs = name.own, name.inPool
		out.id, err = d.charge(ev, d.pool)
	}
	return out, err
}

// A callName is a call's endpoint under its user's limits and under its pool's. Only at the gate can the two differ.
type callName struct{ own, inPool endpoint }

func named(name endpoint) callName { return callName{name, name} }

// nameTarget lets the member and the pool each use its own patterns, so that neither's can take a call out of the other's.
func (d *draft) nameTarget(t *target) (callName, error) {
	own, err := t.endpointUnder(d.terms.sets())
	if d.pool == nil || err != nil {
		return named(own), err
	}
	inPool, err := t.endpointUnder(d.pool.terms.sets())
	switch {
	case d.terms.listed(own) == "":
		own = inPool
	case d.pool.terms.listed(inPool) == "":
		inPool = own
	}
	return callName{own, inPool}, err
}

// admit counts an allowed call in its windows, and in the gauges that its answer shows.
func (d *draft) admit(answer *decision, name callName, cost *tally, isHold bool) {
	if d.countAdmitted(name.own, cost); d.pool != nil {
		d.pool.countAdmitted(name.inPool, cost)
	}
	for i := range answer.gauges {
		answer.gauges[i].take(cost.of(answer.gauges[i].meter), isHold)
	}
}
