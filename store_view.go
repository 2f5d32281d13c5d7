package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// A snapshot is the view of the embedded ledger. Most of its methods are the reader's.
type snapshot struct {
	reader
	at moment
}

func (s snapshot) moment() moment { return s.at }

// A storedHistory reads one user's rows with an iterator that it may share with other users.
type storedHistory struct {
	reader
	id    userID
	usage *pebble.Iterator
	// quotaRows is for a walk over all users, in which seeking is cheaper than a lookup. Otherwise it is nil.
	quotaRows *pebble.Iterator
}

func (r reader) history(id userID, use func(storedHistory) error) error {
	prefix := usagePrefix(id)
	return r.iterate(prefix, prefix.end(), func(it *pebble.Iterator) error { return use(storedHistory{r, id, it, nil}) })
}

func (r reader) eachHistory(visit func(storedHistory) error) error {
	return r.iterate(key{tableQuotas}, key{tableQuotas + 1}, func(quotas *pebble.Iterator) error {
		return r.iterate(key{tableUsage}, key{tableUsage + 1}, func(it *pebble.Iterator) error {
			for more := it.First(); more; {
				parts := keyDecoder(it.Key())
				user := parts.keyUser()
				if err := firstError(parts.err, visit(storedHistory{r, user, it, quotas})); err != nil {
					return err
				}
				more = it.SeekGE(usagePrefix(user).end())
			}
			return nil
		})
	})
}

func (s snapshot) user(id userID, use func(history) error) error {
	return s.history(id, func(h storedHistory) error { return use(h) })
}

func (s snapshot) eachUser(visit func(history) error) error {
	return s.eachHistory(func(h storedHistory) error { return firstError(s.interrupted(), visit(h)) })
}

func (h storedHistory) user() userID { return h.id }

func (h storedHistory) quota() (q *quota, err error) {
	if k := quotaKey(h.id); h.quotaRows == nil {
		q, err = getDocument[quota](h.reader, k)
	} else if h.quotaRows.SeekGE(k) && bytes.Equal(h.quotaRows.Key(), k) {
		q, err = decodeDocument[quota](h.quotaRows.Value())
	} else {
		err = h.quotaRows.Error()
	}
	if q == nil {
		q = noQuota
	}
	return q, err
}

func (h storedHistory) counters(days span, visit func(counter) error) error {
	return h.storedCounters(days, func(c storedCounter) error { return visit(c.counter) })
}

func (h storedHistory) storedCounters(days span, visit func(storedCounter) error) error {
	from := counterPrefix(h.id, days.from)
	dayOffset := len(from) - 4
	return h.walk(h.usage, from, counterPrefix(h.id, days.to+1), func(k key, value []byte) error {
		c, err := decodeCounter(k[dayOffset:], value)
		if err != nil {
			return err
		}
		return visit(c)
	})
}

// dayUsage reads a user's day, and puts its counters in room while they fit.
func (r reader) dayUsage(user userID, d day, room []cachedCounter) (dayUsage, error) {
	usage := dayUsage{day: d, counters: room}
	err := r.history(user, func(h storedHistory) error { return h.storedCounters(span{d, d}, usage.load) })
	return usage, err
}

// openHolds returns those that expire from an instant on, soonest first.
func (h storedHistory) openHolds(from time.Time) (holds []hold, err error) {
	err = h.walk(h.usage, openHoldPrefix(h.id).time(from), openHoldPrefix(h.id).end(), func(_ key, value []byte) error {
		open, err := decodeHold(value)
		holds = append(holds, open)
		return err
	})
	return holds, err
}

// events follows the links from each event to the one before it.
func (s snapshot) events(user userID, d day, cursor ulid.ULID, visit func(*event) error) error {
	first, err := s.startOfEvents(user, d, cursor)
	for next := first; err == nil && next != 0; {
		var ev *storedEvent
		if ev, err = s.event(d, next); ev == nil || err != nil {
			return firstError(err, s.explainMissingEvent(d, next != first))
		}
		next, err = ev.previous, firstError(s.interrupted(), visit(&ev.event))
	}
	return unlessEnough(err)
}

func (s snapshot) startOfEvents(user userID, d day, cursor ulid.ULID) (newest position, err error) {
	if cursor.IsZero() {
		usage, err := s.dayUsage(user, d, nil)
		return usage.newest, err
	}
	ev, err := s.event(locateEvent(cursor))
	if err != nil || ev == nil || ev.user != user || ev.day != d {
		return 0, firstError(err, errOtherCursor)
	}
	return ev.previous, nil
}

// explainMissingEvent tells damage from retention. A list that has begun just ends, since a late settle can follow removed events.
func (s snapshot) explainMissingEvent(d day, begun bool) error {
	switch keptFrom, err := s.metaDay(metaKeptFrom); {
	case err != nil || d >= keptFrom:
		return firstError(err, errDamagedRecord)
	case begun:
		return nil
	default:
		return &fault{code: codeEventsRemoved, detail: fmt.Sprintf("events before %s were removed by retention; the breakdown still has their totals", keptFrom)}
	}
}

func (s snapshot) quotas(after userID, visit func(userID, *quota) error) error {
	return s.scan(quotaKey(after).end(), key{tableQuotas + 1}, func(k key, value []byte) error {
		q, err := decodeDocument[quota](value)
		if err != nil {
			return err
		}
		parts := keyDecoder(k)
		return visit(parts.keyUser(), q)
	})
}

func (s snapshot) planUser(name planName) (user userID, err error) {
	prefix := planUsersPrefix(name)
	err = s.scan(prefix, prefix.end(), func(k key, _ []byte) error {
		parts := decoder{data: k[len(prefix):]}
		user = parts.keyUser()
		return errEnough
	})
	return user, err
}

func (s snapshot) apiKeys(user userID, after ulid.ULID, visit func(*apiKey) error) error {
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

func (s snapshot) audit(before position, visit func(position, json.RawMessage) error) error {
	return s.iterate(key{tableAudit}, auditKey(before), func(it *pebble.Iterator) (err error) {
		for more := it.Last(); more && err == nil; more = it.Prev() {
			parts := keyDecoder(it.Key())
			err = firstError(s.interrupted(), visit(position(parts.bigEndian(8)), it.Value()))
		}
		return err
	})
}

func (s snapshot) lastCloseBefore(d day) (closed day, err error) {
	err = s.audit(math.MaxUint64, func(_ position, stored json.RawMessage) error {
		var entry struct {
			Action string
			After  closeRecord
		}
		if err := json.Unmarshal(stored, &entry); err != nil || entry.Action != actionClose || day(*entry.After.Through) >= d {
			return err
		}
		closed = day(*entry.After.Through)
		return errEnough
	})
	return closed, err
}
