package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
)

// An event is one line of the ledger.
type event struct {
	id         ulid.ULID // Its time is when the event was recorded.
	user       userID
	day        day
	endpoint   endpoint
	countedAs  endpoint // the endpoint of its counter
	quantity   int64
	occurredAt time.Time
	void       *voidNote

	// Most events have none of these.
	quantities amounts
	key        idempotencyKey
	apiKey     ulid.ULID // the one that the gate was shown
	pool       userID    // who pays for it, if not its user
	pooledAs   endpoint  // the endpoint of the pool's counter
	draws      []draw
}

// A voidNote marks an event that no longer counts.
type voidNote struct {
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

func (ev *event) tally() tally { return tally{total: total{1, ev.quantity}, Quantities: ev.quantities} }

// counterOf returns what the event adds to the account of its user, or to that of its pool.
func (ev *event) counterOf(owner userID) counter {
	c := counter{counterName{ev.day, ownBook, ev.countedAs}, ev.tally()}
	if owner != ev.user {
		c.book, c.endpoint = poolBook, ev.pooledAs
	} else if ev.pool != "" {
		c.book = memberBook
	}
	for _, drawn := range ev.draws {
		if drawn.fromPool == (c.book == poolBook) {
			c.credited.add(drawn.meter, drawn.quantity)
		}
	}
	return c
}

var errTotalTooLarge = &fault{
	code: codeTotalTooLarge, field: "quantity",
	detail: "this would take a total of the user's or the pool's day past 2^53; count in larger units",
}

func (d *draft) overflows(ev *event) bool {
	used := d.used(span{ev.day, ev.day}, "")
	return used.Quantity+ev.quantity > maxExactInteger ||
		slices.ContainsFunc(ev.quantities, func(one amount) bool { return used.of(one.meter)+one.quantity > maxExactInteger })
}

// charge adds an event to the user's draft and, unless it is nil, to a pool's. It draws on their grants, and raises their alerts.
func (d *draft) charge(ev event, pool *draft) (ulid.ULID, error) {
	if ev.day <= d.closedThrough {
		ev.day = d.today
	}
	if d.overflows(&ev) || pool != nil && pool.overflows(&ev) {
		return ulid.ULID{}, errTotalTooLarge
	}
	if ev.occurredAt.IsZero() {
		ev.occurredAt = d.timestamp()
	}
	own := counterName{ev.day, ownBook, ev.endpoint}
	if pool != nil {
		own.book, ev.pool, ev.pooledAs = memberBook, pool.user, pool.counterFor(counterName{ev.day, poolBook, cmp.Or(ev.pooledAs, ev.endpoint)})
	}
	ev.id, ev.user, ev.countedAs = d.account.newEventID(ev.day), d.user, d.counterFor(own)
	for payer := range d.and(pool) {
		payer.drawGrants(&ev)
	}
	for payer := range d.and(pool) {
		payer.changes.events = append(payer.changes.events, ev)
		payer.raiseAlerts(&ev)
	}
	return ev.id, nil
}

func (m *meter) voidEvent(ctx context.Context, by actor, user userID, id ulid.ULID, why string) (shown eventRecord, duplicate bool, err error) {
	err = m.updateUser(ctx, user, func(d *draft) error {
		ev := d.account.event(id)
		if ev == nil {
			return notFound("this user has no such event; GET /usage/{id}/events lists them")
		}
		if shown, duplicate = ev.record(), ev.void != nil; duplicate {
			return nil
		}
		if ev.day <= d.closedThrough {
			return &fault{code: codeDayClosed, detail: fmt.Sprintf("days through %s are closed; credit the user on a later invoice", d.closedThrough)}
		}
		pool, err := d.other(ev.pool)
		voided := *ev
		voided.void = &voidNote{Reason: why, Time: d.timestamp()}
		for payer := range d.and(pool) {
			payer.changes.voided = &voided
			payer.returnDraws(ev)
		}
		shown = voided.record()
		d.changes.audit = d.audit(by, "event.void", id.String(), ev.record(), shown)
		return err
	})
	return shown, duplicate, err
}

// An eventRecord is an event as replies and the audit trail show it.
type eventRecord struct {
	ID         ulid.ULID      `json:"event_id"`
	User       shownUser      `json:"user_id"`
	Parent     shownUser      `json:"parent,omitzero"`
	Date       date           `json:"date"`
	Endpoint   endpoint       `json:"endpoint"`
	Quantity   int64          `json:"quantity"`
	Quantities amounts        `json:"quantities"`
	Credited   amounts        `json:"credited,omitempty"` // from the grants of whoever pays
	Key        idempotencyKey `json:"idempotency_key,omitzero"`
	APIKey     ulid.ULID      `json:"key_id,omitzero"`
	OccurredAt time.Time      `json:"occurred_at"`
	RecordedAt time.Time      `json:"recorded_at"`
	Void       bool           `json:"void"`
	VoidReason string         `json:"void_reason,omitzero"`
	VoidedAt   time.Time      `json:"voided_at,omitzero"`
}

func (ev *event) record() eventRecord {
	r := eventRecord{
		ID: ev.id, User: shownUser(ev.user), Parent: shownUser(ev.pool), Date: date(ev.day), Endpoint: ev.endpoint,
		Quantity: ev.quantity, Quantities: ev.quantities, Credited: ev.counterOf(cmp.Or(ev.pool, ev.user)).credited,
		Key: ev.key, APIKey: ev.apiKey, OccurredAt: ev.occurredAt.UTC(), RecordedAt: ev.id.Timestamp().UTC(),
	}
	if ev.void != nil {
		r.Void, r.VoidReason, r.VoidedAt = true, ev.void.Reason, ev.void.Time
	}
	return r
}
