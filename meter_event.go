package main

import (
	"context"
	"fmt"
	"time"

	"github.com/oklog/ulid/v2"
)

// An event is one line of the ledger.
type event struct {
	id         ulid.ULID // Its time is when the event was recorded.
	user       userID
	day        day
	endpoint   endpoint
	countedAs  endpoint // the name of its counter
	quantity   int64
	occurredAt time.Time
	void       *voidNote
}

// A voidNote marks an event that no longer counts.
type voidNote struct {
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// A total counts events and sums their quantities.
type total struct {
	Count    int64 `json:"count"`
	Quantity int64 `json:"quantity"`
}

func (t *total) add(more total) {
	t.Count += more.Count
	t.Quantity += more.Quantity
}

// A counter is the total of one user, day and endpoint.
type counter struct {
	day      day
	endpoint endpoint
	total
}

var errTotalTooLarge = &fault{
	code: codeTotalTooLarge, field: "quantity",
	detail: "quantity would take the user's total for the day past 2^53; count in larger units",
}

// charge adds an event to the draft, with any alerts that it raises.
func (d *draft) charge(ev event) (ulid.ULID, error) {
	if ev.day <= d.closedThrough {
		ev.day = d.today
	}
	if d.used(span{ev.day, ev.day}, "")+ev.quantity > maxExactInteger {
		return ulid.ULID{}, errTotalTooLarge
	}
	if ev.occurredAt.IsZero() {
		ev.occurredAt = d.timestamp()
	}
	ev.id, ev.user, ev.countedAs = d.account.newEventID(ev.day), d.user, d.counterFor(ev.day, ev.endpoint)
	d.changes.events = append(d.changes.events, ev)
	d.raiseAlerts(&ev)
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
		voided := *ev
		voided.void = &voidNote{Reason: why, Time: d.timestamp()}
		shown = voided.record()
		d.changes.voided, d.changes.audit = &voided, d.audit(by, "event.void", id.String(), ev.record(), shown)
		return nil
	})
	return shown, duplicate, err
}

// An eventRecord is an event as replies and the audit trail show it.
type eventRecord struct {
	ID         ulid.ULID `json:"event_id"`
	User       shownUser `json:"user_id"`
	Date       date      `json:"date"`
	Endpoint   endpoint  `json:"endpoint"`
	Quantity   int64     `json:"quantity"`
	OccurredAt time.Time `json:"occurred_at"`
	RecordedAt time.Time `json:"recorded_at"`
	Void       bool      `json:"void"`
	VoidReason string    `json:"void_reason,omitzero"`
	VoidedAt   time.Time `json:"voided_at,omitzero"`
}

func (ev *event) record() eventRecord {
	r := eventRecord{
		ID: ev.id, User: shownUser(ev.user), Date: date(ev.day), Endpoint: ev.endpoint, Quantity: ev.quantity,
		OccurredAt: ev.occurredAt.UTC(), RecordedAt: ev.id.Timestamp().UTC(),
	}
	if ev.void != nil {
		r.Void, r.VoidReason, r.VoidedAt = true, ev.void.Reason, ev.void.Time
	}
	return r
}
