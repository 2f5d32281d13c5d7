package main

import (
	"context"
	"errors"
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
	isShared      bool // Other instances use the ledger too, so it must remember the gate's answers.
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

// update runs a rule on a draft of each account in the scope, and of their pools. It is the one path of every write to a user.
func (m *meter) update(ctx context.Context, s scope, rule func(drafts) error) error {
	err := m.ledger.update(ctx, s, func(at moment, accounts []account) ([]changes, error) {
		if missing := missingPools(s.users, accounts); missing != nil {
			return nil, missing
		}
		room := spareDrafts.Get().(*drafts)
		defer room.release()
		c, changed := m.conditions(at), make([]changes, len(accounts))
		all := room.fill(&c, accounts, changed)
		if err := rule(all); err != nil {
			return nil, err
		}
		if first := at.firstUses(changed); first != nil {
			return nil, first
		}
		return changed, nil
	})
	if first, stopped := errors.AsType[firstUse](err); stopped {
		if err = m.markUsed(ctx, first); err == nil {
			return m.update(ctx, s, rule)
		}
	}
	return err
}

// updateUser is update for a write to one user that adds no usage.
func (m *meter) updateUser(ctx context.Context, user userID, rule func(*draft) error) error {
	return m.update(ctx, scope{users: []userID{user}, writes: 1}, func(all drafts) error { return firstError(user.checkWritable(), rule(all.of(user))) })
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

func (m *meter) settings(ctx context.Context) (current *settings, err error) {
	err = m.read(ctx, func(c conditions, _ view) error {
		current = c.settings
		return nil
	})
	return current, err
}

// with sets a key in a map that may still be nil.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}
