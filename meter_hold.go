package main

import (
	"fmt"
	"slices"
	"sort"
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

// A hold reserves room for work whose cost is known only afterwards.
type hold struct {
	id       ulid.ULID // its time is when the hold was made
	user     userID
	endpoint endpoint
	quantity int64
	day      day
	expires  time.Time
	state    holdState
	settled  int64
	eventID  ulid.ULID
}

// isFromTheFuture is true of a hold that was made while the clock was days ahead.
func (h *hold) isFromTheFuture(today day) bool { return h.day > today+1 }

func (h *hold) lapsed(now time.Time) bool { return now.Sub(h.expires) > lateWindow }

func (a *account) holdsExpiringBy(instant time.Time) int {
	return sort.Search(len(a.holds), func(i int) bool { return a.holds[i].expires.After(instant) })
}

func (a *account) setHolds(holds []hold) {
	if len(holds) > 0 {
		a.own().holds = holds
	} else if a.holds != nil {
		a.own().holds = nil
	}
}

func (a *account) dropExpiredHolds(now time.Time) {
	if expired := a.holdsExpiringBy(now); expired > 0 {
		a.own().lastExpiry = a.holds[expired-1].expires
		a.setHolds(slices.Delete(a.holds, 0, expired))
	}
}

func (t *txn) openHold(a *account, u *usage, out *outcome) {
	if len(a.holds) >= maxOpenHolds {
		out.verdict = verdict{reason: tooManyHolds, wait: a.holds[0].expires.Sub(t.now)}
		return
	}
	out.id, out.expires = newULID(t.now), t.timestamp().Add(u.ttl)
	if u.renews != nil {
		// With one id for both tries, the work is billed once whichever of them settles.
		out.id = u.renews.id
		t.deleteHold(u.renews)
	}
	name := endpoint(strings.Clone(string(u.endpoint))) // it points into the whole request
	h := hold{id: out.id, user: a.user, endpoint: name, quantity: u.quantity, day: t.today, expires: out.expires}
	a.setHolds(slices.Insert(a.holds, a.holdsExpiringBy(h.expires), h))
	t.putHold(&h)
}

func (a *account) dropHold(id ulid.ULID) {
	a.setHolds(slices.DeleteFunc(a.holds, func(open hold) bool { return open.id == id }))
}

var errNoHold = notFound(fmt.Sprintf("there is no such hold; one is kept for %d days after it expires", lateDays))

func (t *txn) findHold(a *account, id ulid.ULID) (*hold, error) {
	for i := range a.holds {
		if a.holds[i].id == id {
			return new(a.holds[i]), nil
		}
	}
	h, err := t.latest.hold(id)
	if err == nil && (h == nil || h.lapsed(t.now)) {
		err = errNoHold
	}
	return h, err
}

// holdUser says whose lock a hold needs. Its state must be read again under that lock.
func (m *meter) holdUser(id ulid.ULID) (userID, error) {
	h, err := m.store.hold(id) // a caller learns an id only once it is stored
	if h == nil || err != nil {
		return "", firstError(err, errNoHold)
	}
	return h.user, nil
}

func (t *txn) settle(a *account, u *usage, out *outcome) error {
	h, err := t.findHold(a, u.holdID)
	switch {
	case err != nil:
		return err
	case h.state == holdReleased:
		return &fault{code: codeHoldClosed, detail: "the hold was deleted; record the usage with POST /usage"}
	case h.state == holdSettled && h.settled != u.quantity:
		return &fault{
			code: codeHoldClosed, field: "quantity",
			detail: fmt.Sprintf("the hold was settled with quantity %d; to correct that, void its event", h.settled),
		}
	case h.state == holdSettled:
		out.id, out.duplicate = h.eventID, true
		return nil
	}
	a.dropHold(h.id) // first, so that an alert does not count it beside the charge
	ev := event{day: h.day, endpoint: h.endpoint, quantity: u.quantity, occurredAt: h.id.Timestamp()}
	if h.isFromTheFuture(t.today) {
		ev.day, ev.occurredAt = t.today, time.Time{}
	} else if start := t.calendar.start(h.day); ev.occurredAt.Before(start) && start.Before(t.now) {
		ev.occurredAt = start // The hold was renewed on a later day than its id's.
	}
	out.id, err = t.charge(a, ev)
	if err != nil {
		a.invalidate() // brings the hold back
		return err
	}
	h.state, h.settled, h.eventID = holdSettled, u.quantity, out.id
	t.putHold(h)
	return nil
}

func (m *meter) releaseHold(user userID, id ulid.ULID) error {
	return m.withAccount(user, 1, func(t *txn, a *account) error {
		h, err := t.findHold(a, id)
		switch {
		case err != nil:
			return err
		case h.state == holdSettled:
			return &fault{code: codeHoldClosed, detail: "the hold was settled; to take the usage back, void its event"}
		case h.state == holdOpen:
			h.state = holdReleased
			t.putHold(h)
			a.dropHold(id)
		}
		return nil
	})
}
