package main

import (
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

// A lockedAccount answers the rules' lookups from its cached account or the store, and applies their changes.
type lockedAccount struct {
	*cachedAccount
	t *transaction
}

// refresh loads the account if it is new to the cache. It loads it again each day, which drops old days
// from memory, and when the clock returns to before an expiry, which revives a hold.
func (a *lockedAccount) refresh() error {
	s, now := a.t.ledger.store, a.t.now
	if today := utcDay(now); a.loadedOn != today || now.UnixMilli() < a.lastExpiry {
		if err := s.await(a.ticket); err != nil {
			return err
		}
		loaded := accountData{loadedOn: today}
		err := s.history(a.user, func(h storedHistory) (err error) {
			if loaded.storedQuota, err = h.quota(); err == nil {
				loaded.holds, err = h.openHolds((today - 1).midnightUTC())
			}
			return err
		})
		if err != nil {
			return err
		}
		a.accountData = loaded
	}
	if expired := a.holdsExpiringBy(now); expired > 0 {
		a.lastExpiry = a.holds[expired-1].expires.UnixMilli()
		a.holds = append([]hold(nil), a.holds[expired:]...) // A copy gives the memory of the expired ones back.
	}
	return nil
}

func (a *lockedAccount) holdsExpiringBy(instant time.Time) int {
	return sort.Search(len(a.holds), func(i int) bool { return a.holds[i].expires.After(instant) })
}

// day returns the user's counters of a day. One that is not in memory has no writes on
// their way, so the store has all of it. The pointer lasts until another day is loaded.
func (a *lockedAccount) day(d day) *dayUsage {
	if cached := a.cachedDay(d); cached != nil {
		return cached
	}
	var room []cachedCounter
	if len(a.days) == 0 {
		a.days, room = a.firstDay[:0], a.firstCounter[:0]
	}
	loaded, err := a.t.ledger.store.dayUsage(a.user, d, room)
	if a.t.fail(err); err != nil {
		return &dayUsage{day: d}
	}
	a.days = append(a.days, loaded)
	return &a.days[len(a.days)-1]
}

func (a *lockedAccount) quota() *quota     { return a.storedQuota }
func (a *lockedAccount) liveHolds() []hold { return a.holds }

func (a *lockedAccount) used(days span, name endpoint) int64 {
	if days.from == days.to {
		return a.day(days.from).usedBy(name)
	}
	for _, cached := range a.sums {
		if cached.sumKey == (sumKey{days, name}) {
			return cached.used
		}
	}
	sum := spanUsage{sumKey: sumKey{days, name}}
	for i := range a.days {
		if days.contains(a.days[i].day) {
			sum.used += a.days[i].usedBy(name)
		}
	}
	err := a.t.ledger.store.history(a.user, func(h storedHistory) error {
		return h.counters(days, func(c counter) error {
			if a.cachedDay(c.day) == nil && name.includes(c.endpoint) {
				sum.used += c.Quantity
			}
			return nil
		})
	})
	if a.t.fail(err); err == nil {
		a.sums = append(a.sums, sum)
	}
	return sum.used
}

func (a *lockedAccount) hasCounter(d day, name endpoint) (has bool, counters int) {
	usage := a.day(d)
	_, has = usage.search(name, compareEndpoints)
	return has, len(usage.counters)
}

func (a *lockedAccount) window(r rate) allowance { return a.t.ledger.windows.peek(a.user, r, a.t.now) }

func (a *lockedAccount) alerted(mark alertMark) bool {
	if slices.Contains(a.marks, mark) {
		return true
	}
	value, found, err := a.t.latest.get(alertedKey(a.user, mark))
	size := decoder{data: value}
	raised := found && limitSize(size.int()) == mark.size
	if a.t.fail(err); raised {
		a.marks = append(a.marks, mark)
	}
	return raised
}

func (a *lockedAccount) receipt(key idempotencyKey) *receipt {
	value, found, err := a.t.latest.get(receiptKey(a.user, key))
	if a.t.fail(err); !found {
		return nil
	}
	r, err := decodeReceipt(value)
	a.t.fail(err)
	r.key = key
	return &r
}

func (a *lockedAccount) hold(id ulid.ULID) *hold {
	for i := range a.holds {
		if a.holds[i].id == id {
			return new(a.holds[i])
		}
	}
	h, err := foundHold(a.t.latest.get(holdKey(id)))
	if a.t.fail(err); h == nil || h.user != a.user {
		return nil
	}
	return h
}

// synced returns the store once it has all of the account's writes. Rare lookups wait for that.
func (a *lockedAccount) synced() reader {
	a.t.fail(a.t.ledger.store.await(a.ticket))
	return a.t.ledger.store.reader
}

func (a *lockedAccount) event(id ulid.ULID) *event {
	ev, err := a.synced().event(locateEvent(id))
	if a.t.fail(err); ev == nil || ev.user != a.user || ev.id != id {
		return nil
	}
	return &ev.event
}

func (a *lockedAccount) apiKey(id ulid.ULID) *apiKey {
	k, err := a.synced().apiKey(id)
	if a.t.fail(err); k == nil || k.User != a.user {
		return nil
	}
	return k
}

func (a *lockedAccount) newEventID(d day) ulid.ULID {
	at, err := a.t.ledger.positions.next(d, a.t.now, a.day(d).newest)
	a.t.fail(err)
	return eventID(at, d, a.user)
}

// prepare does the reads that apply needs, so that apply cannot fail. It changes nothing that the rules see.
func (a *lockedAccount) prepare(c *changes) {
	for i := range c.events {
		a.day(c.events[i].day)
	}
	if c.voided != nil {
		a.day(c.voided.day)
	}
	if c.audit != nil {
		at, err := a.t.ledger.positions.next(auditTrail, a.t.now, 0)
		a.t.fail(err)
		a.t.writes.putAudit(at, c.audit)
	}
}

func (a *lockedAccount) apply(c *changes) {
	w := &a.t.writes
	a.applyEvents(c.events)
	if ev := c.voided; ev != nil {
		w.putVoid(ev)
		w.putCounter(a.user, a.count(ev, total{-1, -ev.quantity}).stored(ev.day))
	}
	for i := range c.receipts {
		w.putReceipt(a.user, &c.receipts[i])
	}
	for i := range c.alerts {
		mark := c.alerts[i].mark
		a.marks = slices.DeleteFunc(a.marks, func(old alertMark) bool {
			old.size = mark.size
			return old == mark
		})
		w.putRaisedAlert(a.user, &c.alerts[i])
	}
	if c.admitted != (rate{}) {
		a.t.ledger.windows.take(a.user, c.admitted, a.t.now)
	}
	if c.newHold != nil {
		a.applyHold(c.oldHold, *c.newHold)
	}
	if c.quota != nil {
		w.putQuota(a.user, a.storedQuota, c.quota)
		a.storedQuota, a.sums = c.quota, nil
	}
	if c.addedKey != nil {
		w.putAPIKey(c.addedKey)
	}
	if c.revokedKey != nil {
		w.deleteAPIKey(c.revokedKey)
	}
}

func (a *lockedAccount) applyEvents(events []event) {
	for i := range events {
		ev, usage := &events[i], a.cachedDay(events[i].day)
		_, at := locateEvent(ev.id)
		a.t.writes.putEvent(&storedEvent{*ev, usage.newest})
		a.count(ev, total{1, ev.quantity}).newest, usage.newest = at, at
	}
	// A batch may change a counter many times, and only its last state is written.
	for i := range events {
		d, at := locateEvent(events[i].id)
		if c := a.cachedDay(d).counter(events[i].countedAs); c.newest == at {
			a.t.writes.putCounter(a.user, c.stored(d))
		}
	}
}

// count adds to an event's counter, and to every sum that includes it.
func (a *lockedAccount) count(ev *event, change total) *cachedCounter {
	for i := range a.sums {
		if sum := &a.sums[i]; sum.days.contains(ev.day) && sum.endpoint.includes(ev.countedAs) {
			sum.used += change.Quantity
		}
	}
	usage := a.cachedDay(ev.day)
	c := usage.counter(ev.countedAs)
	usage.used += change.Quantity
	c.add(change)
	return c
}

func (a *lockedAccount) applyHold(old *hold, h hold) {
	if old != nil {
		a.t.writes.delete(openHoldKey(old))
		if a.holds = slices.DeleteFunc(a.holds, func(live hold) bool { return live.id == old.id }); len(a.holds) == 0 {
			a.holds = nil
		}
	}
	a.t.writes.putHold(&h)
	if h.state == holdOpen {
		// These strings are replaced because they point into the whole request, which the cache would keep alive.
		h.user, h.endpoint = a.user, endpoint(strings.Clone(string(h.endpoint)))
		a.holds = slices.Insert(a.holds, a.holdsExpiringBy(h.expires), h)
	}
}
