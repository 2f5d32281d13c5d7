package main

import (
	"context"
	"fmt"
	"time"

	"github.com/oklog/ulid/v2"
)

// A holdState's number is stored. A hold that has expired is still open: it
// reserves nothing, but can be settled.
type holdState uint8

const (
	holdOpen holdState = iota
	holdSettled
	holdReleased
)

// A hold reserves room for work whose cost is known only afterwards.
type hold struct {
	id       ulid.ULID // Its time is when the hold was first made.
	user     userID
	endpoint endpoint
	quantity int64
	day      day
	expires  time.Time
	state    holdState
	settled  int64 // the quantity that it was settled with
	eventID  ulid.ULID
}

// lapsed is true once a hold can no longer be settled.
func (h *hold) lapsed(now time.Time) bool { return now.Sub(h.expires) > lateWindow }

// isFromTheFuture is true of a hold that was made while the clock was days ahead.
func (h *hold) isFromTheFuture(today day) bool { return h.day > today+1 }

// hold decides a hold. first is the receipt of an earlier try, or nil. If that try's hold
// reserves nothing any more, the call is decided afresh.
func (d *draft) hold(u *usage, first *receipt) (out outcome) {
	var earlier *hold
	if first != nil {
		earlier = d.account.hold(first.id)
	}
	switch {
	case earlier == nil || earlier.state == holdReleased:
		earlier = nil
	case earlier.state == holdSettled || earlier.expires.After(d.now) && !earlier.isFromTheFuture(d.today):
		out = d.repeat(first)
		out.expires = earlier.expires
		return out
	}
	if out.decision = d.decide(u.endpoint, u.quantity); !out.allowed {
		return out
	}
	if live := d.liveHolds(); len(live) >= maxOpenHolds {
		out.verdict = verdict{reason: tooManyHolds, wait: live[0].expires.Sub(d.now)}
		return out
	}
	out.id, out.expires = newULID(d.now), d.timestamp().Add(u.ttl)
	if earlier != nil {
		out.id = earlier.id // With one id for both tries, the work is billed once whichever of them settles.
	}
	d.changes.oldHold = earlier
	d.changes.newHold = &hold{id: out.id, user: d.user, endpoint: u.endpoint, quantity: u.quantity, day: d.today, expires: out.expires}
	d.admit(&out.decision, u)
	return out
}

var errNoHold = notFound(fmt.Sprintf("there is no such hold; one is kept for %d days after it expires", lateDays))

func (m *meter) holdUser(ctx context.Context, id ulid.ULID) (userID, error) {
	user, err := m.ledger.holdUser(ctx, id)
	if user == "" {
		return "", firstError(err, errNoHold)
	}
	return user, nil
}

func (d *draft) settle(u *usage) (out outcome, err error) {
	h := d.account.hold(u.holdID)
	switch {
	case h == nil || h.lapsed(d.now):
		return out, errNoHold
	case h.state == holdReleased:
		return out, &fault{code: codeHoldClosed, detail: "the hold was deleted; record the usage with POST /usage"}
	case h.state == holdSettled && h.settled != u.quantity:
		return out, &fault{
			code: codeHoldClosed, field: "quantity",
			detail: fmt.Sprintf("the hold was settled with quantity %d; to correct that, void its event", h.settled),
		}
	case h.state == holdSettled:
		return outcome{id: h.eventID, duplicate: true}, nil
	}
	ev := event{day: h.day, endpoint: h.endpoint, quantity: u.quantity, occurredAt: h.id.Timestamp()}
	if h.isFromTheFuture(d.today) {
		ev.day, ev.occurredAt = d.today, time.Time{}
	} else if start := d.calendar.start(h.day); ev.occurredAt.Before(start) && start.Before(d.now) {
		ev.occurredAt = start // The hold was renewed on a later day than its id's.
	}
	settled := d.endHold(h, holdSettled) // This comes first, so that an alert does not count the hold beside its charge.
	out.id, err = d.charge(ev)
	settled.settled, settled.eventID = u.quantity, out.id
	return out, err
}

func (d *draft) endHold(h *hold, state holdState) *hold {
	ended := *h
	ended.state = state
	d.changes.oldHold, d.changes.newHold = h, &ended
	return &ended
}

func (m *meter) releaseHold(ctx context.Context, user userID, id ulid.ULID) error {
	return m.updateUser(ctx, user, func(d *draft) error {
		switch h := d.account.hold(id); {
		case h == nil || h.lapsed(d.now):
			return errNoHold
		case h.state == holdSettled:
			return &fault{code: codeHoldClosed, detail: "the hold was settled; to take the usage back, void its event"}
		case h.state == holdOpen:
			d.endHold(h, holdReleased)
		}
		return nil
	})
}
