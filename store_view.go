package main

import (
	"context"
	"encoding/json"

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
