package main

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

// Format 1 had three tables that format 2 lays out anew. All of its other records stay as they are.
const (
	formerPlanUsers = 'n' // plan, user
	formerReceipts  = 'r' // user, idempotency key
	formerUsage     = 'u' // user, then 'd', day and endpoint for a counter, or 'h', expiry and id for an open hold
)

var formerTables = []byte{formerPlanUsers, formerReceipts, formerUsage}

// needsMigration is true of a store in format 1, and of one whose migration was cut short.
func (r reader) needsMigration() (needed bool, err error) {
	version, err := r.metaNumber(metaFormat)
	needed = version == 1
	for _, table := range formerTables {
		err = firstError(err, r.scan(key{table}, key{table + 1}, func(key, []byte) error {
			needed = true
			return errEnough
		}))
	}
	return needed, err
}

// migrate moves a store to the current format. The version is raised first, so that an older meterd never
// opens half of a store. Each commit removes the rows that it has moved, so the next start goes on from there.
func (s *store) migrate(ctx context.Context) error {
	if needed, err := s.needsMigration(); !needed || err != nil {
		return err
	}
	m := migration{store: s, loggedAt: time.Now()}
	s.log.Info("upgrading the store; older versions of meterd will refuse it", "format", formatVersion)
	err := s.write(func(w *writes) { w.putMetaNumber(metaFormat, formatVersion) })
	moves := map[byte]func(key, []byte) error{formerPlanUsers: m.movePlanUser, formerReceipts: m.moveReceipt, formerUsage: m.moveUsage}
	for _, table := range formerTables {
		for more := true; more && err == nil; {
			more, err = m.step(ctx, table, moves[table])
		}
	}
	if err != nil {
		return fmt.Errorf("the upgrade to format %d stopped, and the next start goes on with it: %w", formatVersion, err)
	}
	s.log.Info("upgraded the store", "format", formatVersion, "records", m.moved)
	return nil
}

type migration struct {
	*store
	writes   writes
	next     key       // the first row that is left in the table
	user     userID    // whose day is being summed
	day      storedDay // A step ends only between days.
	moved    int64
	loggedAt time.Time
}

func (m *migration) step(ctx context.Context, table byte, move func(key, []byte) error) (more bool, err error) {
	from, to := key{table}, key{table + 1}
	if bytes.HasPrefix(m.next, from) {
		from = m.next
	}
	m.writes.reset()
	err = m.until(ctx).scan(from, to, func(k key, value []byte) error {
		if !bytes.HasPrefix(k, append(newKey(formerUsage).user(m.user), 'd').day(m.day.day)) {
			if m.endDay(); int64(m.writes.batch.Len()) > m.memory.memTable/8 {
				more, to = true, bytes.Clone(k)
				return errEnough
			}
		}
		m.moved++
		return move(k, value)
	})
	if m.endDay(); err != nil || m.writes.isEmpty() {
		return false, err
	}
	m.writes.deleteRange(from, to)
	if m.next = to; time.Since(m.loggedAt) > 5*time.Second {
		m.loggedAt = time.Now()
		m.log.Info("upgrading the store", "records", m.moved)
	}
	return more, m.commit(&m.writes)
}

func (m *migration) endDay() {
	if m.day.counters > 0 {
		m.writes.putDay(m.user, &m.day)
	}
	m.day = storedDay{}
}

func (m *migration) movePlanUser(k key, _ []byte) error {
	m.writes.put(append(key{tableReferences, byte(ofPlan)}, k[1:]...), nil)
	return nil
}

func (m *migration) moveReceipt(k key, value []byte) error {
	r, _ := decodeReceipt("", value) // A damaged one stays damaged, and holds up no other.
	m.writes.put(append(newKey(tableReceipts).day(receiptWeek(r)), k[1:]...), value)
	return nil
}

func (m *migration) moveUsage(k key, value []byte) error {
	parts, v := keyDecoder(k), decoder{data: value}
	if m.user = parts.keyUser(); parts.bigEndian(1) == 'h' {
		m.writes.put(append(openHoldPrefix(m.user), parts.data...), value)
		return parts.err
	}
	m.day.day = parts.keyDay()
	c := counter{counterName{m.day.day, ownBook, endpoint(parts.data)}, tally{total: total{v.int(), v.int()}}}
	m.writes.putCounter(m.user, &c)
	m.day.add(&c)
	m.day.counters++
	m.day.newest = max(m.day.newest, position(v.int()))
	return firstError(parts.err, v.err)
}
