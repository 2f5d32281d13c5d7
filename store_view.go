package main

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// A snapshot is the view of the embedded ledger.
type snapshot struct {
	reader
	at      moment
	windows *windowTable
	failure error // of the first lookup that failed
}

// view calls use with a snapshot of what a reader shows.
func (l *embeddedLedger) view(ctx context.Context, r reader, at moment, use func(view) error) error {
	s := &snapshot{reader: r, at: at, windows: l.windows}
	s.interrupted = func() error { return firstError(s.failure, ctx.Err()) }
	err := use(s)
	return firstError(s.failure, err)
}

func (s *snapshot) moment() moment { return s.at }
func (s *snapshot) fail(err error) { s.failure = firstError(s.failure, err) }

func (s *snapshot) user(id userID, use func(history) error) error {
	return use(&storedHistory{view: s, id: id})
}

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

// eachCurrentUser merges today's rows with the standings, so it looks nothing up.
func (s *snapshot) eachCurrentUser(today day, visit func(history) error) error {
	return s.iterate(key{tableStandings}, key{tableStandings + 1}, func(standings *pebble.Iterator) error {
		return s.iterate(dayPrefix(today), dayPrefix(today+1), func(days *pebble.Iterator) (err error) {
			standings.First()
			days.First()
			for h := new(storedHistory); err == nil && (days.Valid() || standings.Valid()); {
				*h = storedHistory{view: s, lastDay: storedDay{day: today}}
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

// events follows the links from each event to the one before it.
func (s *snapshot) events(user userID, days span, cursor ulid.ULID, visit func(*event) error) error {
	if !cursor.IsZero() {
		ev, err := s.event(locateEvent(cursor))
		if err != nil || ev == nil || ev.user != user || !days.contains(ev.day) {
			return firstError(err, errOtherCursor)
		}
		if err := s.eventsFrom(ev.day, ev.previous, visit); err != nil {
			return unlessEnough(err)
		}
		days.to = ev.day - 1
	}
	var used []day
	err := s.eachDay(user, days, func(d day, _ *tally) { used = append(used, d) })
	for i := len(used) - 1; i >= 0 && err == nil; i-- {
		var stored storedDay
		if stored, err = s.day(user, used[i]); err == nil {
			err = s.eventsFrom(stored.day, stored.newest, visit)
		}
	}
	return unlessEnough(err)
}

func (s *snapshot) eventsFrom(d day, next position, visit func(*event) error) error {
	for next != 0 {
		ev, err := s.event(d, next)
		if err = firstError(err, s.interrupted()); ev == nil || err != nil {
			return firstError(err, s.explainMissingEvent(d))
		}
		if err := visit(&ev.event); err != nil {
			return err
		}
		next = ev.previous
	}
	return nil
}

// explainMissingEvent tells damage from retention, which just ends the day's list.
func (s *snapshot) explainMissingEvent(d day) error {
	keptFrom, err := s.eventsKeptFrom()
	if d >= keptFrom {
		return firstError(err, errDamagedRecord)
	}
	return err
}

func (r reader) eventsKeptFrom() (day, error) { return r.metaDay(metaKeptFrom) }

func (s *snapshot) quotas(naming reference, after userID, visit func(userID, *quota) error) error {
	if naming != (reference{}) {
		prefix := referencePrefix(naming)
		return s.scan(referencePrefix(naming).user(after).end(), prefix.end(), func(k key, _ []byte) error {
			user := userID(k[len(prefix)+1:])
			q, err := getDocument[quota](s.reader, quotaKey(user))
			if q == nil {
				return firstError(err, errDamagedRecord)
			}
			return visit(user, q)
		})
	}
	return s.scan(quotaKey(after).end(), key{tableStandings + 1}, func(k key, value []byte) error {
		parts := keyDecoder(k)
		user := parts.keyUser()
		if parts.hasMore() {
			return nil // It is a grant or a hold.
		}
		q, _, err := decodeQuota(value)
		if err != nil {
			return err
		}
		return visit(user, q)
	})
}

func (s *snapshot) grants(user userID, after ulid.ULID, visit func(*grant) error) error {
	return s.scan(grantOwnerPrefix(user).id(after).end(), grantOwnerPrefix(user).end(), func(k key, _ []byte) error {
		g, err := s.indexedGrant(k)
		if err != nil {
			return err
		}
		return visit(g)
	})
}

func (s *snapshot) apiKeys(user userID, after ulid.ULID, visit func(*apiKey) error) error {
	index := key{tableKeyIDs}
	if user != "" {
		index = keyOwnerPrefix(user)
	}
	end := index.end()
	return s.scan(index.id(after).end(), end, func(_ key, hash []byte) error {
		k, err := s.apiKeyByHash(hash)
		if k == nil {
			return firstError(err, errDamagedRecord)
		}
		return visit(k)
	})
}

func (s *snapshot) audit(before position, visit func(position, json.RawMessage) error) error {
	return s.iterate(key{tableAudit}, auditKey(before), func(it *pebble.Iterator) (err error) {
		for more := it.Last(); more && err == nil; more = it.Prev() {
			parts := keyDecoder(it.Key())
			err = firstError(s.interrupted(), visit(position(parts.bigEndian(8)), it.Value()))
		}
		return err
	})
}
