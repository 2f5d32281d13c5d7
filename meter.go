package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"
)

// A meter decides calls and keeps the ledger of them.
type meter struct {
	meterOptions
	store     *store
	steady    *steadyClock
	cache     *accountCache
	userRates *limiter[userID]
	userKeys  keyCache
	// rangeSlots bounds the memory of breakdowns over many days.
	rangeSlots chan struct{}

	settings       sync.RWMutex
	plans          map[planName]*plan // replaced whole, never changed
	closedThrough  day
	settingsTicket ticket // of their last change
}

type meterOptions struct {
	clock         func() time.Time
	uptime        func() time.Duration
	calendar      calendar
	defaultDaily  limit
	alertPercents []int64 // empty when nobody receives alerts
	cacheBytes    int64
}

func newMeter(s *store, options meterOptions) (*meter, error) {
	m := &meter{
		meterOptions: options,
		store:        s,
		cache:        newAccountCache(options.cacheBytes, s.isSynced),
		userRates:    newLimiter[userID](maxRateUsers, options.clock()),
		userKeys:     keyCache{owners: map[keyHash]keyOwner{}},
		rangeSlots:   make(chan struct{}, maxRangeBreakdowns),
		plans:        map[planName]*plan{},
	}
	plans, err := s.plans()
	if err != nil {
		return nil, err
	}
	for _, p := range plans {
		m.plans[p.Name] = p
	}
	steady, err := getDocument[steadyState](s.reader, metaKey(metaSteady))
	if err != nil {
		return nil, err
	}
	m.steady = newSteadyClock(steady, m.clock(), m.uptime)
	m.closedThrough, err = s.metaDay(metaClosed)
	return m, err
}

// openDay is the day that usage counts on now. A clock that steps back
// cannot reach into closed days. The caller holds m.settings.
func (m *meter) openDay(now time.Time) day { return max(m.calendar.dayOf(now), m.closedThrough+1) }

func (m *meter) currentDay() day {
	m.settings.RLock()
	defer m.settings.RUnlock()
	return m.openDay(m.clock())
}

// terms resolves a quota. The caller holds m.settings.
func (m *meter) terms(q *quota) terms { return resolveTerms(q, m.plans[q.Plan], m.defaultDaily) }

// An operation is a kind of usage write. Its number is stored in receipts.
type operation uint8

const (
	opRecord operation = iota + 1
	opConsume
	opHold
	opSettle
)

// A usage is a request to write usage.
type usage struct {
	operation  operation
	user       userID
	endpoint   endpoint
	target     *target // of a gate call, whose endpoint depends on the user's limits
	quantity   int64
	key        idempotencyKey
	occurredAt time.Time     // of a late record
	ttl        time.Duration // of a hold
	holdID     ulid.ULID     // of a settle
	renews     *hold         // the expired hold that a repeated key stands for
}

// A receipt is the result of a write, kept for its retries.
type receipt struct {
	id      ulid.ULID     // of the event or the hold
	ttl     time.Duration // from the id's time until its 35 days begin
	payload string
}

// An outcome is the answer to a call about one user.
type outcome struct {
	standing
	verdict
	receipt
	duplicate bool
	expires   time.Time // of a hold
	now       time.Time
}

// reset keeps the room for gauges, so that a reused outcome allocates nothing.
func (o *outcome) reset() { *o = outcome{standing: standing{gauges: o.gauges[:0]}} }

func (o *outcome) clone() outcome {
	copied := *o
	copied.gauges = slices.Clone(o.gauges)
	return copied
}

// An event is one line of the ledger. Events are stored in order of arrival,
// each linked to the previous one of its user and day.
type event struct {
	day                 day
	position, previous  position
	user                userID
	endpoint, countedAs endpoint
	quantity            int64
	occurredAt          time.Time
	void                *voidNote
}

// id is a ULID that says where the event is stored. The user's checksum keeps
// ids apart when several stores share out the users.
func (ev *event) id() (id ulid.ULID) {
	binary.BigEndian.PutUint64(id[:], uint64(ev.position))
	binary.BigEndian.PutUint32(id[8:], uint32(ev.day))
	binary.BigEndian.PutUint32(id[12:], crc32.ChecksumIEEE([]byte(ev.user)))
	return id
}

func locateEvent(id ulid.ULID) (day, position) {
	return day(binary.BigEndian.Uint32(id[8:])), position(binary.BigEndian.Uint64(id[:]))
}

// status measures all of a user's limits, and decides a call of one unit to no endpoint.
func (m *meter) status(user userID, out *outcome) error {
	return m.withAccount(user, 0, func(t *txn, a *account) error {
		err := t.assess(a, "", 1, out)
		if err != nil || len(out.terms.Endpoints) == 0 {
			return err
		}
		return t.measure(a, out.terms.Endpoints, out)
	})
}

// check decides a call and changes nothing.
func (m *meter) check(u *usage, out *outcome) error {
	return m.withAccount(u.user, 0, func(t *txn, a *account) error {
		return t.assess(a, u.endpoint, u.quantity, out)
	})
}

// write records, consumes, holds or settles.
func (m *meter) write(u *usage, out *outcome) error {
	return m.transact(scope{users: []userID{u.user}, writes: 1, usage: true}, func(t *txn) error {
		return t.apply(t.accounts[0], u, out)
	})
}

// A batchItem is a record and its place in the batch.
type batchItem struct {
	index int
	usage
}

// recordBatch stores all of a batch or none. Items that could not be parsed
// come as faults, so that one answer names every bad item.
func (m *meter) recordBatch(items []batchItem, faults []itemFault) (duplicates int, err error) {
	// In order of user, a batch's keys go into pebble faster. One user's events keep their order.
	slices.SortFunc(items, func(a, b batchItem) int { return cmp.Or(cmp.Compare(a.user, b.user), a.index-b.index) })
	users := make([]userID, len(items))
	for i := range items {
		users[i] = items[i].user
	}
	err = m.transact(scope{users: slices.Compact(users), writes: len(items), usage: true}, func(t *txn) error {
		var out outcome
		for i := range items {
			err := t.apply(t.account(items[i].user), &items[i].usage, &out)
			if f, refused := errors.AsType[*fault](err); refused {
				faults = append(faults, itemFault{items[i].index, f})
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
		return &fault{
			code: codeInvalidBatch, field: "events", items: faults,
			detail: "nothing was stored; correct the events listed in errors and send the whole batch again",
		}
	})
	return duplicates, err
}

// apply carries out one usage write, unless its receipt shows that it was done.
func (t *txn) apply(a *account, u *usage, out *outcome) (err error) {
	out.duplicate = false
	var payload string
	if u.key != "" {
		first, err := t.latest.receipt(u.user, u.key)
		if err != nil {
			return err
		}
		if payload = u.payload(); first != nil {
			if done, err := t.replay(a, u, first, payload, out); done || err != nil {
				return err
			}
		}
	}
	switch u.operation {
	case opRecord:
		err = t.record(a, u, out)
	case opSettle:
		err = t.settle(a, u, out)
	case opConsume, opHold:
		if err = t.admit(a, u, out); !out.allowed {
			return err // a refusal is not remembered
		}
	}
	if err == nil && u.key != "" {
		out.payload = payload
		// A clock that is behind would have the receipt swept early once it is right again.
		out.ttl = max(u.ttl, t.steady.now().Add(u.ttl).Sub(out.id.Timestamp()), out.expires.Sub(out.id.Timestamp()))
		t.putReceipt(u.user, u.key, &out.receipt)
	}
	return err
}

// replay answers a repeat as the first call was answered. It does not for a hold
// that reserves nothing any more, which must be decided afresh.
func (t *txn) replay(a *account, u *usage, first *receipt, payload string, out *outcome) (done bool, err error) {
	if first.payload != payload {
		return false, &fault{
			code: codeKeyReused, field: "idempotency_key",
			detail: "idempotency_key was used for another operation, endpoint, quantity or occurred_at; give each write its own key",
		}
	}
	if u.operation == opHold {
		h, err := t.latest.hold(first.id)
		switch {
		case err != nil || h == nil || h.state == holdReleased || h.state == holdOpen && h.lapsed(t.now):
			return false, err
		case h.state == holdOpen && (!h.expires.After(t.now) || h.isFromTheFuture(t.today)):
			u.renews = h
			return false, nil
		}
		out.expires = h.expires
	}
	if u.operation == opConsume || u.operation == opHold {
		err = t.assess(a, u.endpoint, 0, out)
	}
	out.receipt, out.duplicate = *first, true
	out.verdict = verdict{allowed: true, overLimit: out.isOverage()}
	return true, err
}

func (t *txn) record(a *account, u *usage, out *outcome) (err error) {
	ev := event{day: t.today, endpoint: u.endpoint, quantity: u.quantity, occurredAt: u.occurredAt}
	if !u.occurredAt.IsZero() {
		if age := t.now.Sub(u.occurredAt); age > lateWindow || age < -maxEventLead {
			return invalid("occurred_at", fmt.Sprintf("must be from %d days back to 5 minutes ahead; it is now %s",
				lateDays, t.now.UTC().Format(time.RFC3339)))
		}
		ev.day = t.calendar.dayOf(u.occurredAt)
	}
	out.id, err = t.charge(a, ev)
	return err
}

// admit decides a consume or a hold, and takes its quantity if it passes.
func (t *txn) admit(a *account, u *usage, out *outcome) (err error) {
	if u.target != nil {
		if u.endpoint, err = u.target.endpointUnder(t.terms(a.quota).patterns); err != nil {
			return err
		}
	}
	if err = t.assess(a, u.endpoint, u.quantity, out); err != nil || !out.allowed {
		return err
	}
	if u.operation == opHold {
		t.openHold(a, u, out)
	} else {
		out.id, err = t.charge(a, event{day: t.today, endpoint: u.endpoint, quantity: u.quantity})
	}
	if err != nil || !out.allowed {
		return err
	}
	out.add(u.quantity, u.operation == opHold)
	if out.terms.Rate.isFinite() {
		t.userRates.take(a.user, out.terms.rate(), t.now)
	}
	return nil
}

func (t *txn) assess(a *account, name endpoint, quantity int64, out *outcome) error {
	out.terms, out.now = t.terms(a.quota), t.now
	if err := t.measure(a, out.terms.Endpoints.matching(name), out); err != nil {
		return err
	}
	out.verdict = decide(&out.standing, a.holds, quantity, t.now)
	return nil
}

func (t *txn) measure(a *account, endpoints endpointLimits, out *outcome) (err error) {
	binding := &out.terms
	out.gauges, err = t.gauges(out.gauges[:0], a, binding, t.today, endpoints)
	if err == nil && binding.Rate.isFinite() {
		window := t.userRates.peek(a.user, binding.rate(), t.now)
		out.gauges = append(out.gauges, gauge{
			name: rateLimit, source: binding.source(a.quota.Rate != 0), limit: binding.Rate,
			used: window.used, window: binding.rate().window, resets: t.now.Add(window.resetsIn),
		})
	}
	return err
}

// charge appends an event to the ledger, with its counter and any alerts.
func (t *txn) charge(a *account, ev event) (ulid.ULID, error) {
	if ev.day <= t.closedThrough {
		ev.day = t.today
	}
	today, err := t.dayUsage(a, ev.day)
	if err != nil {
		return ulid.ULID{}, err
	}
	if today.used+ev.quantity > maxExactInteger {
		return ulid.ULID{}, &fault{
			code: codeTotalTooLarge, field: "quantity",
			detail: "quantity would take the user's total for the day past 2^53; count in larger units",
		}
	}
	if ev.occurredAt.IsZero() {
		ev.occurredAt = time.UnixMilli(t.now.UnixMilli())
	}
	binding := t.terms(a.quota)
	row := today.counterFor(ev.endpoint, binding.Endpoints)
	ev.user, ev.countedAs = a.user, row.endpoint()
	ev.previous = today.newest
	if ev.position, err = t.store.nextPosition(newKey(tableEvents).day(ev.day), t.now, ev.previous); err != nil {
		return ulid.ULID{}, err
	}
	today.newest, row.newest = ev.position, ev.position
	t.putEvent(&ev)
	t.count(a, today, row, total{1, ev.quantity})
	return ev.id(), t.raiseAlerts(a, &binding, &ev)
}
