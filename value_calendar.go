package main

import (
	"fmt"
	"slices"
	"sort"
	"time"
)

const secondsPerDay = 86_400

// A day is a calendar date, counted from 1970-01-01. It has no zone.
type day int32

func dayFromDate(year int, month time.Month, dayOfMonth int) day {
	return day(time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay)
}

func parseDay(field, text string) (day, error) {
	date, err := time.Parse(time.DateOnly, text)
	if err != nil || date.Year() == 0 {
		return 0, invalid(field, "must be a real day written as YYYY-MM-DD")
	}
	return dayFromDate(date.Date()), nil
}

func (d day) midnightUTC() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

func (d day) String() string { return d.midnightUTC().Format(time.DateOnly) }

// A span is a range of days that includes both ends.
type span struct{ from, to day }

func parseSpan(fromText, toText string) (span, error) {
	from, err := parseDay("from", fromText)
	if err != nil {
		return span{}, err
	}
	to, err := parseDay("to", toText)
	if err != nil {
		return span{}, err
	}
	if to < from || to-from >= maxRangeDays {
		return span{}, invalid("to", fmt.Sprintf("must be on or after from, for a range of at most %d days", maxRangeDays))
	}
	return span{from, to}, nil
}

func parseMonth(text string) (span, error) {
	first, err := parseDay("period", text+"-01")
	if err != nil {
		return span{}, invalid("period", "must be a month written as YYYY-MM")
	}
	return span{first, nextOccurrence(1, first+1) - 1}, nil
}

func (s span) contains(d day) bool { return s.from <= d && d <= s.to }

// A calendar says which day an instant belongs to.
type calendar struct{ zone *time.Location }

func (c calendar) dayOf(instant time.Time) day {
	_, offset := instant.In(c.zone).Zone()
	return day((instant.Unix() + int64(offset)) / secondsPerDay)
}

// start returns the first instant of d.
func (c calendar) start(d day) time.Time {
	_, offset := d.midnightUTC().In(c.zone).Zone()
	midnight := d.midnightUTC().Add(-time.Duration(offset) * time.Second)
	if c.dayOf(midnight) == d && c.dayOf(midnight.Add(-time.Second)) < d {
		return midnight
	}
	// The zone's offset changes near this midnight, which may be skipped or come twice.
	earliest := (d - 1).midnightUTC()
	after := func(seconds int) time.Time { return earliest.Add(time.Duration(seconds) * time.Second) }
	return after(sort.Search(2*secondsPerDay, func(seconds int) bool { return c.dayOf(after(seconds)) >= d }))
}

// A billingSchedule is every change of a user's billing day, oldest first.
// Before the first change, cycles start on the 1st.
//
// A billing day starts cycles from the day it was set through the day it was
// replaced. Including that last day keeps a cycle that had already begun.
type billingSchedule []billingChange

type billingChange struct {
	Since      day `json:"since"`
	DayOfMonth int `json:"day_of_month"`
}

func (s billingSchedule) dayOfMonth() int {
	if len(s) == 0 {
		return 1
	}
	return s[len(s)-1].DayOfMonth
}

func (s billingSchedule) changed(dayOfMonth int, today day) billingSchedule {
	for len(s) > 0 && s[len(s)-1].Since > today+1 {
		s = s[:len(s)-1] // It was made while the clock was days ahead.
	}
	if len(s) > 0 {
		last := s[len(s)-1]
		today = max(today, last.Since)
		if last.DayOfMonth != dayOfMonth && nextOccurrence(last.DayOfMonth, last.Since) > today {
			// The last change has started no cycle, so the new one can take its place
			// unless that would revive the billing day before it.
			if before := s[:len(s)-1]; nextOccurrence(before.dayOfMonth(), last.Since+1) > today {
				s = before
			}
		}
	}
	if s.dayOfMonth() == dayOfMonth {
		return s
	}
	return append(slices.Clone(s), billingChange{today, dayOfMonth})
}

// cycle returns the billing cycle that holds d.
func (s billingSchedule) cycle(d day) span {
	const farOff = day(1 << 30)
	cycle := span{-farOff, farOff}
	current := billingChange{Since: -farOff, DayOfMonth: 1}
	for i := 0; i <= len(s); i++ {
		next := billingChange{Since: farOff}
		if i < len(s) {
			next = s[i]
		}
		if start := lastOccurrence(current.DayOfMonth, min(d, next.Since)); start >= current.Since {
			cycle.from = max(cycle.from, start)
		}
		if start := nextOccurrence(current.DayOfMonth, max(d+1, current.Since)); start <= next.Since {
			cycle.to = min(cycle.to, start-1)
		}
		current = next
	}
	return cycle
}

// occurrence returns dayOfMonth in the month that is months after that of d.
// A short month uses its last day.
func occurrence(dayOfMonth int, d day, months time.Month) day {
	year, month, _ := d.midnightUTC().Date()
	return min(dayFromDate(year, month+months, dayOfMonth), dayFromDate(year, month+months+1, 0))
}

func nextOccurrence(dayOfMonth int, onOrAfter day) day {
	if found := occurrence(dayOfMonth, onOrAfter, 0); found >= onOrAfter {
		return found
	}
	return occurrence(dayOfMonth, onOrAfter, 1)
}

func lastOccurrence(dayOfMonth int, onOrBefore day) day {
	if found := occurrence(dayOfMonth, onOrBefore, 0); found <= onOrBefore {
		return found
	}
	return occurrence(dayOfMonth, onOrBefore, -1)
}

// secondsUntil rounds up and is farOff 0, so that waiting that long is enough.
func secondsUntil(wait time.Duration) int64 {
	return max(1, int64((wait+time.Second-1)/time.Second))
}
