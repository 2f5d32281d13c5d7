package main

import (
	"context"
	"slices"
	"sort"
	"time"
)

// A meter is meterd without its HTTP: each method runs a rule on a ledger. The rules read
// accounts, settings and the time, and return an answer and changes. They change nothing themselves.
type meter struct {
	meterOptions
	ledger ledger
	steady *steadyClock

	wideBreakdowns turnstile
}

type meterOptions struct {
	calendar      calendar // With no zone, the ledger's is kept.
	defaultDaily  limitSize
	alertPercents []int64 // empty when nobody receives alerts
	retentionDays int     // 0 keeps events for good
	uptime        func() time.Duration
}

// openMeter also returns the zone that the ledger had before, which is "" for a new one.
func openMeter(ctx context.Context, l ledger, options meterOptions) (m *meter, formerZone string, err error) {
	m = &meter{meterOptions: options, ledger: l, wideBreakdowns: make(turnstile, maxWideBreakdowns)}
	err = l.read(ctx, func(v view) (err error) {
		at := v.moment()
		formerZone, m.steady = at.timezone, newSteadyClock(at.clock, at.now, options.uptime)
		if m.calendar.zone == nil {
			m.calendar, err = storedCalendar(at.timezone)
		}
		return err
	})
	if err != nil || formerZone == m.calendar.zone.String() {
		return m, formerZone, err
	}
	return m, formerZone, m.configure(ctx, func(_ conditions, _ view, next *settings) (*auditEntry, error) {
		next.timezone = m.calendar.zone.String()
		return nil, nil
	})
}

// conditions are what is the same for every user in one call.
type conditions struct {
	*meterOptions
	moment
	today day // the day that usage counts on now
}

func (m *meter) conditions(at moment) conditions {
	// A clock that steps back cannot reach into closed days.
	return conditions{&m.meterOptions, at, max(m.calendar.dayOf(at.now), at.closedThrough+1)}
}

// timestamp is the time as records show it.
func (c *conditions) timestamp() time.Time { return c.now.UTC().Truncate(time.Millisecond) }

// update runs a rule on a draft of each account in the scope. It is the one path of every write to a user.
func (m *meter) update(ctx context.Context, s scope, rule func([]draft) error) error {
	return m.ledger.update(ctx, s, func(at moment, accounts []account) ([]changes, error) {
		c, all, drafts := m.conditions(at), make([]changes, len(accounts)), make([]draft, len(accounts))
		for i, a := range accounts {
			drafts[i] = draft{conditions: c, user: s.users[i], account: a, terms: c.termsOf(a.quota()), changes: &all[i]}
		}
		return all, rule(drafts)
	})
}

// updateUser is update for a write to one user that adds no usage.
func (m *meter) updateUser(ctx context.Context, user userID, rule func(*draft) error) error {
	return m.update(ctx, scope{users: []userID{user}, writes: 1}, func(drafts []draft) error { return rule(&drafts[0]) })
}

// configure runs a rule on a copy of the settings.
func (m *meter) configure(ctx context.Context, rule func(conditions, view, *settings) (*auditEntry, error)) error {
	return m.ledger.configure(ctx, func(v view) (settings, *auditEntry, error) {
		next := *v.moment().settings
		entry, err := rule(m.conditions(v.moment()), v, &next)
		return next, entry, err
	})
}

func (m *meter) read(ctx context.Context, use func(conditions, view) error) error {
	return m.ledger.read(ctx, func(v view) error { return use(m.conditions(v.moment()), v) })
}

// A draft is an account with the changes that a call has decided on so far, so that the later
// events of a batch see the earlier ones. Dropping it undoes them.
type draft struct {
	conditions
	user        userID
	account     account
	terms       terms
	changes     *changes
	newCounters []counter // those that the events are the first to count under

	// These two keep a long batch from reading all its earlier events for each one. Most calls leave them nil.
	sums      map[sumKey]partialSum
	receiptAt map[idempotencyKey]int
}

// A sumKey is what account.used is asked about.
type sumKey struct {
	days     span
	endpoint endpoint
}

// A partialSum is the units in the first so many of a draft's events.
type partialSum struct{ units, events int64 }

func (d *draft) used(days span, name endpoint) int64 {
	sum, events := d.sums[sumKey{days, name}], d.changes.events
	for ; sum.events < int64(len(events)); sum.events++ {
		if ev := &events[sum.events]; days.contains(ev.day) && name.includes(ev.countedAs) {
			sum.units += ev.quantity
		}
	}
	if len(events) > 8 {
		d.sums = with(d.sums, sumKey{days, name}, sum)
	}
	return d.account.used(days, name) + sum.units
}

// with sets a key in a map that may still be nil.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

// counterFor returns the name that an endpoint is summed under. Once the day is full,
// a new endpoint goes under its limit's spelling, or else under (other).
func (d *draft) counterFor(on day, name endpoint) endpoint {
	has, counters := d.account.hasCounter(on, name)
	for i := 0; i < len(d.newCounters) && !has; i++ {
		if c := &d.newCounters[i]; c.day == on {
			has, counters = c.endpoint == name, counters+1
		}
	}
	switch listed := d.terms.Endpoints.matching(name); {
	case has:
		return name
	case counters < maxDayEndpoints:
		d.newCounters = append(d.newCounters, counter{day: on, endpoint: name})
		return name
	case listed != nil:
		return listed[0].endpoint
	}
	return otherEndpoints
}

func (d *draft) receipt(key idempotencyKey) *receipt {
	for i := len(d.receiptAt); i < len(d.changes.receipts); i++ {
		d.receiptAt = with(d.receiptAt, d.changes.receipts[i].key, i)
	}
	if i, drafted := d.receiptAt[key]; drafted {
		return &d.changes.receipts[i]
	}
	return d.account.receipt(key)
}

func (d *draft) alerted(mark alertMark) bool {
	return d.account.alerted(mark) || slices.ContainsFunc(d.changes.alerts, func(a raisedAlert) bool { return a.mark == mark })
}

// liveHolds leaves out those that were made while the clock was days ahead, which expire last.
func (d *draft) liveHolds() []hold {
	holds := d.account.liveHolds()
	return holds[:sort.Search(len(holds), func(i int) bool { return holds[i].isFromTheFuture(d.today) })]
}

// held sums the live holds that a gauge covers, but for one that this call ends.
func (d *draft) held(g *gauge) (held int64) {
	holds, ended := d.liveHolds(), d.changes.oldHold
	for i := range holds {
		if h := &holds[i]; g.covers(h.day, h.endpoint) && (ended == nil || ended.id != h.id) {
			held += h.quantity
		}
	}
	return held
}
