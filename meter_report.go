package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/oklog/ulid/v2"
)

type endpointTotal struct {
	endpoint endpoint
	total
}

type dayTotal struct {
	day day
	total
}

type breakdown struct {
	total
	endpoints []endpointTotal // by count, highest first
	days      []dayTotal      // those with usage
}

// A breakdown that finds more endpoints than this may take much memory, so it goes on only with a slot.
const wideBreakdown = 4 * maxDayEndpoints

func (m *meter) breakdown(ctx context.Context, user userID, days span) (b breakdown, err error) {
	hasSlot := false
	defer func() {
		if hasSlot {
			<-m.rangeSlots
		}
	}()
	err = m.store.read(func(v view) error {
		places := map[endpoint]int{}
		err := v.user(user, func(rows userRows) error {
			return rows.counters(days, func(d day, c counter) error {
				b.addCounter(d, c, places)
				if !hasSlot && len(places) > wideBreakdown {
					select {
					case m.rangeSlots <- struct{}{}:
						hasSlot = true
					case <-ctx.Done():
					}
				}
				return ctx.Err()
			})
		})
		sortEndpoints(b.endpoints)
		if err != nil || len(b.endpoints) <= maxDayEndpoints || days.from == days.to {
			return err
		}
		q, err := v.quota(user)
		b.foldSmallest(m.termsResolver()(q).Endpoints)
		return err
	})
	return b, err
}

func (b *breakdown) addCounter(d day, c counter, places map[endpoint]int) {
	if c.count == 0 {
		return // all of its events are void
	}
	place, seen := places[c.endpoint()]
	if !seen {
		place = len(b.endpoints)
		places[c.endpoint()] = place
		b.endpoints = append(b.endpoints, endpointTotal{endpoint: c.endpoint()})
	}
	if len(b.days) == 0 || b.days[len(b.days)-1].day != d {
		b.days = append(b.days, dayTotal{day: d})
	}
	b.add(c.total)
	b.endpoints[place].add(c.total)
	b.days[len(b.days)-1].add(c.total)
}

func sortEndpoints(endpoints []endpointTotal) {
	slices.SortFunc(endpoints, func(a, b endpointTotal) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.endpoint, b.endpoint))
	})
}

// foldSmallest keeps the largest endpoints and all that have a limit, and sums the rest.
func (b *breakdown) foldSmallest(listed endpointLimits) {
	other := endpointTotal{endpoint: otherEndpoints}
	var kept []endpointTotal
	for _, e := range b.endpoints {
		if e.endpoint != otherEndpoints && (len(kept) < maxDayEndpoints || listed.matching(e.endpoint) != nil) {
			kept = append(kept, e)
		} else {
			other.add(e.total)
		}
	}
	if other.count > 0 {
		kept = append(kept, other)
	}
	sortEndpoints(kept)
	b.endpoints = kept
}

// termsResolver resolves quotas against today's plans, without holding up writes.
func (m *meter) termsResolver() func(*quota) terms {
	m.settings.RLock()
	defer m.settings.RUnlock()
	plans := m.plans
	return func(q *quota) terms { return resolveTerms(q, plans[q.Plan], m.defaultDaily) }
}

// eventsBefore visits a user's day, newest first, by following the events'
// links. It starts after the cursor's event, or at the newest for a zero cursor.
func (v view) eventsBefore(user userID, d day, cursor ulid.ULID, visit func(*event) error) error {
	first, err := v.startOfEvents(user, d, cursor)
	for next := first; err == nil && next != 0; {
		var ev *event
		if ev, err = v.event(d, next); ev == nil || err != nil {
			return firstError(err, v.explainMissingEvent(d, next != first))
		}
		next, err = ev.previous, visit(ev)
	}
	return err
}

// explainMissingEvent ends a list that has begun: a late settle can follow events that are gone.
func (v view) explainMissingEvent(d day, begun bool) error {
	switch keptFrom, err := v.metaDay(metaKeptFrom); {
	case err != nil || d >= keptFrom:
		return firstError(err, errDamagedRecord)
	case begun:
		return nil
	default:
		return &fault{code: codeEventsRemoved, detail: fmt.Sprintf("events before %s were removed by retention; the breakdown still has their totals", keptFrom)}
	}
}

func (v view) startOfEvents(user userID, d day, cursor ulid.ULID) (newest position, err error) {
	if !cursor.IsZero() {
		ev, err := v.event(locateEvent(cursor))
		if err != nil || ev == nil || ev.user != user || ev.day != d {
			return 0, firstError(err, invalid("cursor", "must be the next_cursor of a page for the same user and date"))
		}
		return ev.previous, nil
	}
	err = v.user(user, func(rows userRows) error {
		whole, err := rows.dayUsage(d)
		newest = whole.newest
		return err
	})
	return newest, err
}

// An exportKind says what one row of an export stands for.
type exportKind uint8

const (
	perEndpointAndDay exportKind = iota
	perUser
	perBillingCycle // of those that start in the range
)

type exportRow struct {
	user     userID
	days     span
	endpoint endpoint
	total
}

// export visits the rows that have usage, by user and then by day.
func (v view) export(kind exportKind, days span, visit func(exportRow) error) error {
	visitSum := func(rows userRows, days span) error {
		sum, err := rows.sum(days)
		if err != nil || sum.count == 0 {
			return err
		}
		return visit(exportRow{user: rows.user, days: days, total: sum})
	}
	switch kind {
	case perUser:
		return v.eachUser(func(rows userRows) error { return visitSum(rows, days) })
	case perBillingCycle:
		return v.eachUserWithQuota(func(rows userRows, q *quota) (err error) {
			for d := q.Billing.cycle(days.from-1).to + 1; d <= days.to && err == nil; {
				cycle := q.Billing.cycle(d)
				d, err = cycle.to+1, visitSum(rows, cycle)
			}
			return err
		})
	default:
		return v.eachUser(func(rows userRows) error {
			return rows.counters(days, func(d day, c counter) error {
				if c.count == 0 {
					return nil
				}
				return visit(exportRow{rows.user, span{d, d}, c.endpoint(), c.total})
			})
		})
	}
}

func (u userRows) sum(days span) (sum total, err error) {
	err = u.counters(days, func(_ day, c counter) error {
		sum.add(c.total)
		return nil
	})
	return sum, err
}
