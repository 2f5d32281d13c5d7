package main

import (
	"bytes"
	"context"

	"github.com/cockroachdb/pebble/v2"
)

// records fails with errErasing, before its first visit, if the store holds half of an erasure.
func (r reader) records(visit func(*record) error) (err error) {
	if e, err := r.unfinishedErasure(); e != nil || err != nil {
		return firstError(err, errErasing)
	}
	var shared record
	var visitErr error // It is kept because a scan does not pass errEnough on.
	yield := func(one record) error {
		if shared = one; visitErr == nil {
			visitErr = visit(&shared)
		}
		return visitErr
	}
	for _, list := range []func(func(record) error) error{r.headRecord, r.indexedRecords, r.plainRecords, r.eventRecords} {
		if err == nil {
			err = list(yield)
		}
	}
	return unlessEnough(err)
}

func (r reader) headRecord(yield func(record) error) error {
	current, err := r.readSettings()
	keptFrom, keptErr := r.eventsKeptFrom()
	if err = firstError(err, keptErr); err != nil {
		return err
	}
	return yield(record{head: &ledgerHead{*current, keptFrom}})
}

// indexedRecords are those from which writes derives other keys.
func (r reader) indexedRecords(yield func(record) error) error {
	return r.recordsIn([]byte{tableStandings, tableGrants, tableKeyHashes, tableHolds, tableMembers}, yield)
}

func (r reader) plainRecords(yield func(record) error) error {
	return r.recordsIn([]byte{tableAudit, tableOutbox, tableAlerted, tableReceipts, tableCounters}, yield)
}

func (r reader) recordsIn(tables []byte, yield func(record) error) error {
	horizon, err := r.receiptHorizon()
	for _, table := range tables {
		if err != nil {
			break
		}
		err = r.scan(key{table}, key{table + 1}, func(k key, value []byte) error {
			one, err := decodeRecord(k, value)
			if err != nil || one == (record{}) || one.receipt != nil && one.receipt.lapsed(horizon) {
				return err
			}
			return yield(one)
		})
	}
	return err
}

// decodeRecord returns the zero record for a key that is derived from one.
func decodeRecord(stored key, value []byte) (r record, err error) {
	k, v := keyDecoder(stored), decoder{data: value}
	switch stored[0] {
	case tableStandings:
		if user := k.keyUser(); !k.hasMore() {
			r.user, r.quota = user, takeDocument[quota](&v)
		}
	case tableGrants:
		r.grant = takeDocument[grant](&v)
	case tableKeyHashes:
		r.apiKey = takeDocument[apiKey](&v)
		copy(r.apiKey.hash[:], k.data)
	case tableHolds:
		r.hold = v.hold()
	case tableMembers:
		r.member = new(memberTotal)
		r.user, *r.member, err = decodeMemberTotal(stored, value)
	case tableAudit:
		r.audit = &storedAudit{position(k.bigEndian(8)), value}
	case tableOutbox:
		r.alert = takeDocument[alert](&v)
	case tableAlerted:
		r.mark = &alertMark{periodStart: k.keyDay()}
		r.user, r.mark.limit, r.mark.percent = k.keyUser(), string(k.keyUser()), int64(k.bigEndian(8))
		if r.mark.endpoint = endpoint(k.data); v.hasMore() { // The first release's marks have no size.
			r.mark.size = limitSize(v.int())
		}
	case tableReceipts:
		k.keyDay()
		r.user = k.keyUser()
		r.receipt = v.receipt(idempotencyKey(k.data))
	case tableCounters:
		r.user, r.counter = k.keyUser(), new(counter)
		*r.counter, err = decodeCounter(k.data, value)
	}
	return r, firstError(err, k.err, v.err)
}

// eventRecords merges the events with the notes of their voids.
func (r reader) eventRecords(yield func(record) error) error {
	return r.iterate(key{tableVoids}, key{tableVoids + 1}, func(voids *pebble.Iterator) error {
		voids.First()
		var ev storedEvent
		return r.scan(key{tableEvents}, key{tableEvents + 1}, func(k key, value []byte) (err error) {
			for voids.Valid() && sortsBefore(voids.Key()[1:], k[1:]) {
				voids.Next()
			}
			if ev, err = decodeEvent(k, value); err == nil && voids.Valid() && bytes.Equal(voids.Key()[1:], k[1:]) {
				ev.void, err = decodeDocument[voidNote](voids.Value())
			}
			if err = firstError(err, voids.Error()); err != nil {
				return err
			}
			return yield(record{event: &ev.event})
		})
	})
}

// putRecord takes any record but the head and an event.
func (w *writes) putRecord(r *record) {
	switch {
	case r.counter != nil:
		w.putCounter(r.user, r.counter)
	case r.member != nil:
		w.putMemberTotal(r.user, r.member, true)
	case r.receipt != nil:
		w.putReceipt(r.user, r.receipt)
	case r.mark != nil:
		w.put(alertedKey(r.user, *r.mark), encoder(nil).int(int64(r.mark.size)))
	case r.hold != nil:
		w.putHold(r.hold)
	case r.quota != nil:
		w.putQuota(r.user, noQuota, r.quota)
	case r.grant != nil:
		w.putGrant(r.grant)
	case r.apiKey != nil:
		w.putAPIKey(r.apiKey)
	case r.alert != nil:
		w.putAlert(r.alert)
	case r.audit != nil:
		w.put(auditKey(r.audit.at), r.audit.entry)
	}
}

// sumDays works out the rows of tableDays from the counters, but for their newest events.
func (r reader) sumDays(visit func(userID, *storedDay) error) error {
	var user userID
	var sum storedDay
	err := r.recordsIn([]byte{tableCounters}, func(one record) (err error) {
		if one.user != user || one.counter.day != sum.day {
			if sum.counters > 0 {
				err = visit(user, &sum)
			}
			user, sum = one.user, storedDay{day: one.counter.day}
		}
		sum.add(one.counter)
		sum.counters++
		return err
	})
	if err != nil || sum.counters == 0 {
		return err
	}
	return visit(user, &sum)
}

// bulkWrites are those of a long job, which commits them a part at a time.
type bulkWrites struct {
	writes
	store *store
}

func (b *bulkWrites) isLarge() bool {
	return int64(b.batch.Len()) > min(b.store.memory.memTable/8, 256<<10)
}

func (b *bulkWrites) commit() error {
	defer b.reset()
	return b.store.commit(&b.writes)
}

func (b *bulkWrites) commitIfLarge() error {
	if !b.isLarge() {
		return nil
	}
	return b.commit()
}

// loadFormat1 fills a new store with the keys and values of one in format 1, or in the middle of its migration.
func (s *store) loadFormat1(ctx context.Context, pairs func(visit func(k, value []byte) error) error) error {
	w := bulkWrites{store: s}
	err := pairs(func(k, value []byte) error {
		if k[0] == tableLinks {
			return errDamagedRecord
		}
		w.put(k, value)
		return firstError(ctx.Err(), w.commitIfLarge())
	})
	if err = firstError(err, w.commit(), s.checkFormat()); err != nil {
		return err
	}
	return s.migrate(ctx)
}

func (r reader) eachPair(visit func(k, value []byte) error) error {
	return r.scan(key{0}, key{tableLinks}, func(k key, value []byte) error { return visit(k, value) })
}
