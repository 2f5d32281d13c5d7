package main

import (
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"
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

func utcDay(instant time.Time) day { return day(instant.Unix() / secondsPerDay) }

func (d day) String() string { return string(d.appendTo(make([]byte, 0, 24))) }

// appendTo goes by way of RFC 3339, which has a fast path in the time package.
func (d day) appendTo(text []byte) []byte {
	text = d.midnightUTC().AppendFormat(text, time.RFC3339)
	return text[:len(text)-len("T00:00:00Z")]
}

// A span is a range of days that includes both ends.
type span struct{ from, to day }

var allDays = span{0, 1 << 30}

func parseSpan(fromText, toText string) (span, error) {
	from, fromErr := parseDay("from", fromText)
	to, toErr := parseDay("to", toText)
	err := firstError(fromErr, toErr)
	if err == nil && (to < from || to-from >= maxRangeDays) {
		err = invalid("to", fmt.Sprintf("must be on or after from, for a range of at most %d days", maxRangeDays))
	}
	return span{from, to}, err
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

// storedCalendar takes the name of a ledger's zone, which is "" for a new ledger.
func storedCalendar(name string) (calendar, error) {
	zone, err := time.LoadLocation(name)
	if err != nil {
		err = fmt.Errorf("TIMEZONE must be set, since the store's is not known here: %w", err)
	}
	return calendar{zone}, err
}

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

// startedOn has a cycle begin on a past day, and none between then and the next billing day.
func (s billingSchedule) startedOn(start day, dayOfMonth int) billingSchedule {
	for len(s) > 0 && s[len(s)-1].Since >= start {
		s = s[:len(s)-1]
	}
	if s.dayOfMonth() == dayOfMonth {
		return s
	}
	return append(slices.Clone(s), billingChange{start, dayOfMonth})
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

// timeParts splits a time into its date and clock, its offset, and the zone's name on either side of that.
// Go's monotonic reading, "m=+0.5", may come last.
var timeParts = regexp.MustCompile(`^(.*?\d(?::\d\d|T\d{6})(?:[.,]\d+)?) ?(?:(?:[A-Z]{3,5} ?)?([+-]\d\d(?::?\d\d)?)(?::00| [+-]\d+)?|Z|UTC|GMT)` +
	`(?: [A-Z][\w/+-]*| ?(?:\[[^]]+])+| \([^)]+\))?(?: M=[+-][\d.]+)?$`)

// A layout with seconds also takes a fraction after them.
var timeLayouts = []string{
	"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04", "20060102T150405",
	"Mon, 2 Jan 2006 15:04:05", "Mon Jan 2 2006 15:04:05",
}

// parseInstant reads RFC 3339, and the spellings that databases and languages
// print. It needs the offset: a zone's name alone, such as CST, is ambiguous.
func parseInstant(field, text string) (time.Time, error) {
	instant, err := time.Parse(time.RFC3339, text)
	if err != nil {
		instant = parseOtherSpelling(strings.ToUpper(strings.TrimSpace(text)))
	}
	if instant.Unix() < 0 || instant.UTC().Year() > 9999 {
		return time.Time{}, invalid(field, "must be a time from 1970 on with its offset, such as 2027-01-31T09:30:00Z or 2027-01-31 10:30+01")
	}
	return instant.UTC(), nil
}

// parseOtherSpelling returns the zero time for text that it cannot read.
func parseOtherSpelling(text string) time.Time {
	if parts := timeParts.FindStringSubmatch(text); parts != nil {
		offset := strings.Replace(parts[2], ":", "", 1)
		offset += "+0000"[len(offset):]
		for _, layout := range timeLayouts {
			if instant, err := time.Parse(layout+"-0700", parts[1]+offset); err == nil {
				return instant
			}
		}
	}
	return time.Time{}
}

// parseExpiry also takes a bare date, which stands for the start of that day.
func (c calendar) parseExpiry(text string) (time.Time, error) {
	if d, err := parseDay("expires_at", strings.TrimSpace(text)); err == nil {
		return c.start(max(d, 1)), nil
	}
	return parseInstant("expires_at", text)
}

// secondsUntil rounds up and is never 0, so that waiting that long is enough.
func secondsUntil(wait time.Duration) int64 {
	return max(1, int64((wait+time.Second-1)/time.Second))
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
