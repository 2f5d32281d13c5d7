package main

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/oklog/ulid/v2"
)

// daysOrToday returns the days that a report was asked for, or today if it was asked for none.
func daysOrToday(asked *span, today day) span { return *cmp.Or(asked, &span{today, today}) }

type endpointTotal struct {
	Endpoint endpoint `json:"endpoint"`
	total
}

type dayTotal struct {
	Date date `json:"date"`
	total
}

// A breakdown is one user's usage over some days.
type breakdown struct {
	days span
	total
	byEndpoint []endpointTotal // by count, highest first
	byDay      []dayTotal      // of the days with usage
}

// Breakdowns that find more endpoints than this may take much memory, so they run one at a time.
const wideBreakdown = 4 * maxDayEndpoints

func (m *meter) breakdown(ctx context.Context, user userID, asked *span) (b breakdown, err error) {
	places, endTurn := map[endpoint]int{}, func() {}
	defer func() { endTurn() }()
	err = m.read(ctx, func(c conditions, v view) error {
		b = breakdown{days: daysOrToday(asked, c.today), byEndpoint: []endpointTotal{}, byDay: []dayTotal{}}
		return v.user(user, func(h history) error {
			err := h.counters(b.days, func(counted counter) (err error) {
				if isNew := b.add(counted, places); isNew && len(places) == wideBreakdown+1 {
					endTurn, err = m.wideBreakdowns.takeTurn(ctx)
				}
				return err
			})
			sortEndpoints(b.byEndpoint)
			if err != nil || len(b.byEndpoint) <= maxDayEndpoints || b.days.from == b.days.to {
				return err
			}
			q, err := h.quota()
			b.foldSmallest(c.termsOf(q).Endpoints)
			return err
		})
	})
	return b, err
}

// add takes the counters in order of day. places says where each endpoint is in byEndpoint.
func (b *breakdown) add(c counter, places map[endpoint]int) (isNewEndpoint bool) {
	if c.Count == 0 {
		return false // All of its events are void.
	}
	place, seen := places[c.endpoint]
	if !seen {
		place = len(b.byEndpoint)
		places[c.endpoint] = place
		b.byEndpoint = append(b.byEndpoint, endpointTotal{Endpoint: c.endpoint})
	}
	if len(b.byDay) == 0 || b.byDay[len(b.byDay)-1].Date != date(c.day) {
		b.byDay = append(b.byDay, dayTotal{Date: date(c.day)})
	}
	b.total.add(c.total)
	b.byEndpoint[place].add(c.total)
	b.byDay[len(b.byDay)-1].add(c.total)
	return !seen
}

func sortEndpoints(endpoints []endpointTotal) {
	slices.SortFunc(endpoints, func(a, b endpointTotal) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Endpoint, b.Endpoint))
	})
}

// foldSmallest keeps the largest endpoints and all that have a limit, and sums the rest.
func (b *breakdown) foldSmallest(listed *endpointLimits) {
	other := endpointTotal{Endpoint: otherEndpoints}
	var kept []endpointTotal
	for _, e := range b.byEndpoint {
		if e.Endpoint != otherEndpoints && (len(kept) < maxDayEndpoints || listed.matching(e.Endpoint) != nil) {
			kept = append(kept, e)
		} else {
			other.add(e.total)
		}
	}
	if other.Count > 0 {
		kept = append(kept, other)
	}
	sortEndpoints(kept)
	b.byEndpoint = kept
}

// listEvents visits one day's events, newest first. With a cursor and no day, paging goes on across midnight.
func (m *meter) listEvents(ctx context.Context, user userID, asked *span, cursor ulid.ULID, visit func(*event) error) error {
	return m.read(ctx, func(c conditions, v view) error {
		today := c.today
		if !cursor.IsZero() {
			today, _ = locateEvent(cursor)
		}
		return v.events(user, daysOrToday(asked, today).from, cursor, visit)
	})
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

// export visits the rows that have usage, by user and then by day. Before the first, it tells
// begin how far those days are closed.
func (m *meter) export(ctx context.Context, kind exportKind, days span, begin func(closed day) error, visit func(exportRow) error) error {
	return m.read(ctx, func(c conditions, v view) error {
		if err := begin(c.closedThrough); err != nil {
			return err
		}
		return v.eachUser(func(h history) error { return exportUser(h, kind, days, visit) })
	})
}

func exportUser(h history, kind exportKind, days span, visit func(exportRow) error) error {
	switch kind {
	case perUser:
		return exportSum(h, days, visit)
	case perBillingCycle:
		q, err := h.quota()
		for d := days.from; d <= days.to && err == nil; {
			cycle := q.Billing.cycle(d)
			if d = cycle.to + 1; cycle.from >= days.from {
				err = exportSum(h, cycle, visit)
			}
		}
		return err
	default:
		return h.counters(days, func(c counter) error {
			if c.Count == 0 {
				return nil // All of its events are void.
			}
			return visit(exportRow{h.user(), span{c.day, c.day}, c.endpoint, c.total})
		})
	}
}

func exportSum(h history, days span, visit func(exportRow) error) error {
	row := exportRow{user: h.user(), days: days}
	err := h.counters(days, func(c counter) error {
		row.add(c.total)
		return nil
	})
	if err != nil || row.Count == 0 {
		return err
	}
	return visit(row)
}

// backup calls begin as export does, and then writes the whole ledger.
func (m *meter) backup(ctx context.Context, begin func(closed day) error, w io.Writer) error {
	return m.read(ctx, func(c conditions, v view) error {
		if err := begin(c.closedThrough); err != nil {
			return err
		}
		return v.writeBackup(w)
	})
}
