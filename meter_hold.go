package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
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

// A hold reserves room for work whose cost is known only afterwards. Once stored it is replaced, never changed.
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

	// Most holds have none of these.
	quantities, settledQuantities amounts
	pool                          userID    // the user's parent when it was made
	renewed                       time.Time // when a retry last made it anew
}

func (h *hold) tally() tally { return tally{total: total{1, h.quantity}, Quantities: h.quantities} }

// placed is when the hold began to reserve what it does now.
func (h *hold) placed() time.Time {
	if h.renewed.IsZero() {
		return h.id.Timestamp()
	}
	return h.renewed
}

// lapsed is true once a hold can no longer be settled.
func (h *hold) lapsed(now time.Time) bool { return now.Sub(h.expires) > lateWindow }

// isFromTheFuture is true of a hold that was made while the clock was days ahead.
func (h *hold) isFromTheFuture(today day) bool { return h.day > today+1 }

// hold decides a hold. first is the receipt of an earlier try, or nil. If that try's hold
// reserves nothing any more, the call is decided afresh.
func (d *draft) hold(u *usage, first *receipt) (out outcome, err error) {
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
		return out, nil
	}
	cost := u.tally()
	if out.decision = d.decide(named(u.endpoint), &cost); !out.allowed {
		return out, nil
	}
	for payer := range d.and(d.pool) {
		if live := payer.stored.liveHolds().current(d.today); len(live) >= payer.mostHolds() {
			out.verdict = verdict{reason: tooManyHolds, wait: live[0].expires.Sub(d.now)}
			return out, nil
		}
	}
	// The texts are copied because they point into the whole request, which a cache would keep alive.
	h := &hold{
		id: newULID(d.now), user: d.user, endpoint: endpoint(strings.Clone(string(u.endpoint))), quantity: u.quantity,
		day: d.today, expires: d.timestamp().Add(u.ttl), quantities: u.quantities, pool: d.terms.quota.Parent,
	}
	if earlier != nil {
		h.id, h.renewed = earlier.id, d.timestamp() // With one id for both tries, the work is billed once whichever of them settles.
		if _, err = d.replaceHold(earlier, nil); err != nil {
			return out, err
		}
	}
	for payer := range d.and(d.pool) {
		payer.changes.newHold = h
	}
	d.admit(&out.decision, named(u.endpoint), &cost, true)
	out.id, out.expires = h.id, h.expires
	return out, nil
}

func (d *draft) mostHolds() int {
	if d.terms.quota.Members > 0 {
		return maxPoolHolds
	}
	return maxOpenHolds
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
	case h.state == holdSettled && (h.settled != u.quantity || !slices.Equal(h.settledQuantities, u.quantities)):
		first := fmt.Sprint("quantity ", h.settled)
		for _, one := range h.settledQuantities {
			first += fmt.Sprint(", ", one.meter, " ", one.quantity)
		}
		return out, &fault{code: codeHoldClosed, field: "quantity", detail: "the hold was settled with " + first + "; to correct that, void its event"}
	case h.state == holdSettled:
		return outcome{id: h.eventID, duplicate: true}, nil
	}
	for _, held := range h.quantities {
		if _, named := u.quantities.search(held.meter); !named {
			return out, invalid("quantities", fmt.Sprintf("must name every meter that was held; add %s, with 0 if none was used", held.meter))
		}
	}
	ev := u.event(h.day)
	if ev.endpoint, ev.occurredAt = h.endpoint, h.placed(); h.isFromTheFuture(d.today) {
		ev.day, ev.occurredAt = d.today, time.Time{}
	}
	settled := *h
	settled.state, settled.settled, settled.settledQuantities = holdSettled, u.quantity, u.quantities
	// The hold ends first, so that an alert does not count it beside its charge.
	pool, err := d.endHold(h, &settled, new(u.tally()))
	if err == nil {
		out.id, err = d.charge(ev, pool)
		settled.eventID = out.id
	}
	return out, err
}

// replaceHold changes a hold in its user's account and in that of its own pool, which it returns.
func (d *draft) replaceHold(old, next *hold) (pool *draft, err error) {
	pool, err = d.other(old.pool)
	for payer := range d.and(pool) {
		payer.changes.oldHold, payer.changes.newHold = old, next
	}
	return pool, err
}

func (d *draft) endHold(h, ended *hold, cost *tally) (pool *draft, err error) {
	pool, err = d.replaceHold(h, ended)
	for payer := range d.and(pool) {
		payer.countEnded(h, cost)
	}
	return pool, err
}

func (m *meter) releaseHold(ctx context.Context, u *usage) error {
	return m.update(ctx, scope{users: []userID{u.user}, writes: 1, calls: []*usage{u}}, func(all drafts) (err error) {
		d := all.of(u.user)
		switch h := d.account.hold(u.holdID); {
		case h == nil || h.lapsed(d.now):
			return errNoHold
		case h.state == holdSettled:
			return &fault{code: codeHoldClosed, detail: "the hold was settled; to take the usage back, void its event"}
		case h.state == holdOpen:
			released := *h
			released.state = holdReleased
			_, err = d.endHold(h, &released, noUsage)
		}
		return err
	})
}
