package main

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// eachUser goes from user to user in the counters, which a report is about to read in any
// case. Only from one who has none on the days does it ask the days' rows who is next.
func (s *snapshot) eachUser(days span, visit func(history) error) error {
	return s.iterateDays(days, func(rows []*pebble.Iterator) error {
		return s.iterate(key{tableCounters}, key{tableCounters + 1}, func(it *pebble.Iterator) (err error) {
			for more := it.First(); more && err == nil; {
				user := new(keyDecoder(it.Key())).keyUser()
				if !it.SeekGE(counterPrefix(user, days.from)) || !sortsBefore(it.Key(), counterPrefix(user, days.to+1)) {
					if rows = s.rowsPast(rows, user); len(rows) == 0 {
						break
					}
					user = firstUser(rows)
				}
				if err = firstError(it.Error(), s.interrupted()); err == nil {
					err = s.user(user, visit)
				}
				more = it.SeekGE(newKey(tableCounters).user(user).end())
			}
			return err
		})
	})
}

// userTotals merges the rows of the days, each of which is in order of user.
func (s *snapshot) userTotals(days span, visit func(userID, total) error) error {
	return s.iterateDays(days, func(rows []*pebble.Iterator) (err error) {
		for len(rows) > 0 && err == nil {
			user, own := firstUser(rows), total{}
			for _, it := range rows {
				if string(it.Key()[dayKeyBytes+1:]) == string(user) {
					stored, err := decodeDay(0, it.Value())
					own.add(stored.own())
					it.NextPrefix()
					s.fail(err)
				}
			}
			rows = slices.DeleteFunc(rows, s.hasEnded)
			if err = s.interrupted(); err == nil && own.Count > 0 {
				err = visit(user, own)
			}
		}
		return err
	})
}

func firstUser(rows []*pebble.Iterator) userID {
	return dayUser(slices.MinFunc(rows, func(a, b *pebble.Iterator) int { return bytes.Compare(a.Key()[dayKeyBytes:], b.Key()[dayKeyBytes:]) }).Key())
}

// rowsPast moves each day's rows past a user, and leaves out those that end.
func (s *snapshot) rowsPast(rows []*pebble.Iterator, user userID) []*pebble.Iterator {
	past := key{}.user(user).end()
	for _, it := range rows {
		if sortsBefore(it.Key()[dayKeyBytes:], past) {
			it.SeekGE(slices.Concat(it.Key()[:dayKeyBytes], past))
		}
	}
	return slices.DeleteFunc(rows, s.hasEnded)
}

func (s *snapshot) hasEnded(it *pebble.Iterator) bool {
	if it.Valid() {
		return false
	}
	s.fail(it.Error())
	return true
}

// iterateDays calls use with an iterator for each of the days that has rows, at its first one.
func (s *snapshot) iterateDays(days span, use func([]*pebble.Iterator) error) error {
	active, err := s.daysIn(tableDays, days)
	if err != nil {
		return err
	}
	var openNext func(open []*pebble.Iterator) error
	openNext = func(open []*pebble.Iterator) error {
		if len(open) == len(active) {
			return use(slices.DeleteFunc(open, s.hasEnded))
		}
		d := active[len(open)]
		return s.iterate(dayPrefix(d), dayPrefix(d+1), func(it *pebble.Iterator) error {
			it.First()
			return openNext(append(open, it))
		})
	}
	return openNext(nil)
}

// eachCurrentUser also follows the rows of the days that a usual cycle can reach, so it looks nothing up.
func (s *snapshot) eachCurrentUser(today day, visit func(history) error) error {
	const cycleDays = 31
	near := span{today - cycleDays, today + cycleDays}
	return s.iterateDays(near, func(rows []*pebble.Iterator) error {
		return s.mergeCurrentUsers(today, &nearDays{span: near, rows: rows}, visit)
	})
}

// nearDays are the rows of some days, which a walk over users moves through in step.
type nearDays struct {
	span
	rows   []*pebble.Iterator
	sought key
}

// sum must be asked for users in their order.
func (n *nearDays) sum(user userID, days span, sum *tally) error {
	n.sought = append(n.sought[:0], tableDays).day(days.from).user(user)
	for _, it := range n.rows {
		if !it.Valid() {
			continue
		}
		parts := keyDecoder(it.Key())
		d := parts.keyDay()
		if !days.contains(d) {
			continue
		}
		copy(n.sought, it.Key()[:dayKeyBytes])
		// Most often the row is near, and a step costs far less than a seek.
		for steps := 0; it.Valid() && sortsBefore(it.Key(), n.sought); steps++ {
			if steps < 6 {
				it.NextPrefix()
			} else {
				it.SeekGE(n.sought)
			}
		}
		if err := it.Error(); err != nil {
			return err
		}
		if it.Valid() && bytes.Equal(it.Key(), n.sought) {
			stored, err := decodeDay(d, it.Value())
			if sum.add(&stored.tally); err != nil {
				return err
			}
		}
	}
	return nil
}

// mergeCurrentUsers merges today's rows with the standings.
func (s *snapshot) mergeCurrentUsers(today day, near *nearDays, visit func(history) error) error {
	return s.iterate(key{tableStandings}, key{tableStandings + 1}, func(standings *pebble.Iterator) error {
		return s.iterate(dayPrefix(today), dayPrefix(today+1), func(days *pebble.Iterator) (err error) {
			standings.First()
			days.First()
			for h := new(storedHistory); err == nil && (days.Valid() || standings.Valid()); {
				*h = storedHistory{view: s, near: near, lastDay: storedDay{day: today}}
				if days.Valid() && (!standings.Valid() || !sortsBefore(standings.Key()[1:], days.Key()[dayKeyBytes:])) {
					h.id = dayUser(days.Key())
					h.lastDay, err = decodeDay(today, days.Value())
					s.fail(err)
					days.NextPrefix()
				} else {
					h.id = new(keyDecoder(standings.Key())).keyUser()
				}
				h.standing, err = s.readStanding(standings, h.id, s.at.now)
				if err = firstError(err, days.Error(), s.interrupted()); err == nil {
					err = visit(h)
				}
			}
			return err
		})
	})
}

func sortsBefore(a, b []byte) bool { return bytes.Compare(a, b) < 0 }
