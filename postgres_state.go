//go:build postgres

package main

import (
	"encoding/binary"
	"slices"
	"time"
)

// An accountState is stored in an account's row, so that locking the row fetches most of what a decision needs, whichever
// instance made the last one. But for its windows and its time it is derived from other rows, and what it lacks is looked up.
type accountState struct {
	// version rises with each change of the quota, the holds or the grants. The next three are
	// the versions of their last changes, which tell whether a cache is current, or 0 for none.
	version, quotaAt, holdsAt, grantsAt int64
	isErasing                           bool

	// The last change was made at this time, by the clock of this instance.
	changed   time.Time
	changedBy int64

	sums  []storedSum
	days  []storedDayCount
	marks []alertMark // some that have been raised
	open  []window
}

// These lists have what was asked for last at their end.
const (
	maxStoredSums  = 32
	maxStoredDays  = 3
	maxStoredMarks = 16
	maxStoredNames = 16
)

type storedSum struct {
	sumKey
	*tally
}

type storedDayCount struct {
	day      day
	counters int
	newest   position // of the user's events
	names    []int64  // the fingerprints of its first counters
}

func (n counterName) fingerprint() int64 {
	hash := hashKey(string(n.endpoint))
	return int64(binary.BigEndian.Uint64(hash[:])) + int64(n.book)
}

func (c *storedDayCount) noteName(name counterName) {
	if len(c.names) < maxStoredNames {
		c.names = append(c.names, name.fingerprint())
	}
}

// unknownState is that of an account whose rows were not written by updates.
var unknownState = (&accountState{version: 1, quotaAt: 1, holdsAt: 1, grantsAt: 1}).encode(0)

func lastOf[T any](list []T, most int) []T { return list[max(0, len(list)-most):] }

// encode leaves out the sums and the days that ended before a day.
func (s *accountState) encode(oldest day) []byte {
	e := make(encoder, 0, 128).int(s.version).int(s.quotaAt).int(s.holdsAt).int(s.grantsAt).flag(s.isErasing).int(s.changed.UnixMicro()).int(s.changedBy)
	sums := lastOf(slices.DeleteFunc(slices.Clone(s.sums), func(sum storedSum) bool { return sum.days.to < oldest }), maxStoredSums)
	e = e.int(int64(len(sums)))
	for _, sum := range sums {
		e = e.int(int64(sum.days.from)).int(int64(sum.days.to)).text(string(sum.endpoint)).text(string(encoder(nil).tally(sum.tally)))
	}
	days := lastOf(slices.DeleteFunc(slices.Clone(s.days), func(counted storedDayCount) bool { return counted.day < oldest }), maxStoredDays)
	e = e.int(int64(len(days)))
	for _, counted := range days {
		e = e.int(int64(counted.day)).int(int64(counted.counters)).int(int64(counted.newest)).int(int64(len(counted.names)))
		for _, name := range counted.names {
			e = e.int(name)
		}
	}
	e = e.int(int64(min(len(s.marks), maxStoredMarks)))
	for _, m := range lastOf(s.marks, maxStoredMarks) {
		e = e.int(int64(m.periodStart)).text(m.limit).text(string(m.endpoint)).int(m.percent).int(int64(m.size))
	}
	return e.windows(s.open)
}

func decodeState(data []byte) (accountState, error) {
	d := decoder{data: data}
	s := accountState{
		version: d.int(), quotaAt: d.int(), holdsAt: d.int(), grantsAt: d.int(), isErasing: d.flag(), changed: time.UnixMicro(d.int()), changedBy: d.int(),
	}
	for range d.count() {
		key, sum := sumKey{span{day(d.int()), day(d.int())}, endpoint(d.text())}, decoder{data: d.take(d.int())}
		s.sums = append(s.sums, storedSum{key, new(sum.tally())})
		d.err = firstError(d.err, sum.err)
	}
	for range d.count() {
		counted := storedDayCount{day(d.int()), int(d.int()), position(d.int()), make([]int64, d.count())}
		for i := range counted.names {
			counted.names[i] = d.int()
		}
		s.days = append(s.days, counted)
	}
	for range d.count() {
		s.marks = append(s.marks, alertMark{day(d.int()), d.text(), endpoint(d.text()), d.int(), limitSize(d.int())})
	}
	s.open = d.windows()
	return s, d.err
}

// recall finds an item and moves it to the end of its list. The pointer lasts until the list's next use.
func recall[T any](list []T, matches func(*T) bool) *T {
	for i := len(list) - 1; i >= 0; i-- {
		if matches(&list[i]) {
			found := list[i]
			copy(list[i:], list[i+1:])
			list[len(list)-1] = found
			return &list[len(list)-1]
		}
	}
	return nil
}

// sum returns nil for one that is not stored.
func (s *accountState) sum(key sumKey) *tally {
	if stored := recall(s.sums, func(sum *storedSum) bool { return sum.sumKey == key }); stored != nil {
		return stored.tally
	}
	return nil
}

// maxClockSkew is how far ahead another instance's clock may be and still be followed. One that is further off is wrong.
const maxClockSkew = 30 * time.Second

// isAhead reports whether another instance has changed the account at a time that is yet to come on this one's clock.
func (s *accountState) isAhead(now time.Time, instance int64) bool {
	return s.changedBy != instance && s.changed.After(now) && s.changed.Sub(now) <= maxClockSkew
}
