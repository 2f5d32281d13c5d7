package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/oklog/ulid/v2"
)

// daysOrToday returns the days that a report was asked for, or today if it was asked for none.
func daysOrToday(asked *span, today day) span { return *cmp.Or(asked, &span{today, today}) }

type endpointTotal struct {
	Endpoint endpoint `json:"endpoint"`
	tally
}

type dayTotal struct {
	Date date `json:"date"`
	tally
}

type memberSum struct {
	User shownUser `json:"user_id"`
	tally
}

// A breakdown is one user's usage over some days, with that of the user's members.
type breakdown struct {
	days span
	tally
	byEndpoint  []endpointTotal // by count, highest first
	byDay       []dayTotal      // of the days with usage
	byMember    []memberSum     // the largest, in the same order; nil unless the user is or was a parent
	memberCount int             // of those with usage
}

// Breakdowns that find more endpoints or members than this may take much memory, so they run one at a time.
const wideBreakdown = 4 * maxDayEndpoints

func (m *meter) breakdown(ctx context.Context, user userID, asked *span) (b breakdown, err error) {
	rows, endTurn := 0, func() {}
	defer func() { endTurn() }()
	newRow := func() (err error) {
		if rows++; rows == wideBreakdown+1 {
			endTurn, err = m.wideBreakdowns.takeTurn(ctx)
		}
		return err
	}
	err = m.read(ctx, func(c conditions, v view) error {
		b = breakdown{days: daysOrToday(asked, c.today), byEndpoint: []endpointTotal{}, byDay: []dayTotal{}}
		return v.user(user, func(h history) error {
			pooled, err := b.addCounters(h, newRow)
			if err != nil {
				return err
			}
			if len(b.byEndpoint) > maxDayEndpoints && b.days.from != b.days.to {
				b.foldSmallest(c.termsOf(h.quota()))
			}
			if pooled || h.quota().Members > 0 {
				return b.addMembers(h, newRow)
			}
			return nil
		})
	})
	return b, err
}

func (b *breakdown) addCounters(h history, newRow func() error) (pooled bool, err error) {
	places := map[endpoint]int{}
	err = h.counters(b.days, func(c *counter) (err error) {
		if c.Count == 0 {
			return nil // All of its events are void.
		}
		place, seen := places[c.endpoint]
		if !seen {
			place, err = len(b.byEndpoint), newRow()
			places[c.endpoint] = place
			b.byEndpoint = append(b.byEndpoint, endpointTotal{Endpoint: c.endpoint})
		}
		if len(b.byDay) == 0 || b.byDay[len(b.byDay)-1].Date != date(c.day) {
			b.byDay = append(b.byDay, dayTotal{Date: date(c.day)})
		}
		b.add(&c.tally)
		b.byEndpoint[place].add(&c.tally)
		b.byDay[len(b.byDay)-1].add(&c.tally)
		pooled = pooled || c.book == poolBook
		return err
	})
	sortEndpoints(b.byEndpoint)
	return pooled, err
}

func (b *breakdown) addMembers(h history, newRow func() error) error {
	places, sums := map[userID]int{}, []memberSum{}
	err := h.members(b.days, func(added *memberTotal) (err error) {
		if added.Count == 0 {
			return nil
		}
		place, seen := places[added.member]
		if !seen {
			place, err = len(sums), newRow()
			places[added.member] = place
			sums = append(sums, memberSum{User: shownUser(added.member)})
		}
		sums[place].add(&added.tally)
		return err
	})
	slices.SortFunc(sums, func(a, b memberSum) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.User, b.User)) })
	b.byMember, b.memberCount = sums[:min(len(sums), maxListedMembers)], len(sums)
	return err
}

func sortEndpoints(endpoints []endpointTotal) {
	slices.SortFunc(endpoints, func(a, b endpointTotal) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Endpoint, b.Endpoint))
	})
}

// foldSmallest keeps the largest endpoints and all that have a limit, and sums the rest.
func (b *breakdown) foldSmallest(t terms) {
	other := endpointTotal{Endpoint: otherEndpoints}
	var kept []endpointTotal
	for _, e := range b.byEndpoint {
		if e.Endpoint != otherEndpoints && (len(kept) < maxDayEndpoints || t.listed(e.Endpoint) != "") {
			kept = append(kept, e)
		} else {
			other.add(&e.tally)
		}
	}
	if other.Count > 0 {
		kept = append(kept, other)
	}
	sortEndpoints(kept)
	b.byEndpoint = kept
}

// listEvents visits a user's events, newest first. With a cursor and no days, paging goes on across midnight.
// If retention has removed some of them, it returns the first day that is kept.
func (m *meter) listEvents(ctx context.Context, user userID, asked *span, cursor ulid.ULID, visit func(*event) error) (keptFrom day, err error) {
	err = m.read(ctx, func(c conditions, v view) error {
		today, listed := c.today, !cursor.IsZero()
		if listed {
			today, _ = locateEvent(cursor)
		}
		days := daysOrToday(asked, today)
		err := v.events(user, days, cursor, func(ev *event) error {
			listed = true
			return visit(ev)
		})
		if err != nil {
			return err
		}
		if keptFrom, err = firstKeptDay(v, user, days); keptFrom != 0 && !listed {
			return &fault{code: codeEventsRemoved, detail: fmt.Sprintf("events before %s were removed by retention; the breakdown still has their totals", keptFrom)}
		}
		return err
	})
	return keptFrom, err
}

// firstKeptDay returns 0 unless the user had events on days that retention has reached.
func firstKeptDay(v view, user userID, days span) (first day, err error) {
	keptFrom, err := v.eventsKeptFrom()
	if err != nil || keptFrom <= days.from {
		return 0, err
	}
	err = v.user(user, func(h history) error {
		return h.counters(span{days.from, min(days.to, keptFrom-1)}, func(c *counter) error {
			if !c.book.isOwnUsage() {
				return nil
			}
			first = keptFrom
			return errEnough
		})
	})
	return first, unlessEnough(err)
}

// isKnown reports whether a user has a quota, a key or a live hold, or has ever had usage.
func (m *meter) isKnown(ctx context.Context, user userID) (known bool, err error) {
	found := func() error {
		known = true
		return errEnough
	}
	err = m.ledger.read(ctx, func(v view) error {
		return v.user(user, func(h history) error {
			if known = !h.quota().Deleted || h.quota().Members > 0 || len(h.liveHolds().byExpiry) > 0; known {
				return nil
			}
			return firstError(h.counters(allDays, func(*counter) error { return found() }), v.apiKeys(user, ulid.ULID{}, func(*apiKey) error { return found() }))
		})
	})
	return known, unlessEnough(err)
}
