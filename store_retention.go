package main

import (
	"context"
	"time"
)

func (l *embeddedLedger) expire(ctx context.Context, e expiry) error {
	clockErr := l.store.write(func(w *writes) { w.put(metaKey(metaSteady), encodeDocument(&e.clock)) })
	return firstError(clockErr, l.finishErasures(ctx), l.store.removeEventsBefore(ctx, e.eventsBefore, e.tomorrow),
		l.sweep(ctx, e.now, e.today), l.refilter(ctx), l.purgeIfDue(ctx))
}

// removeEventsBefore drops the events of earlier days and gives their space
// back. Their counters stay.
func (s *store) removeEventsBefore(ctx context.Context, first, tomorrow day) error {
	keptFrom, err := s.metaDay(metaKeptFrom)
	if err == nil && keptFrom > tomorrow {
		// Under a clock that was far ahead, the first release could note future days as removed.
		return s.write(func(w *writes) { w.putMetaNumber(metaKeptFrom, int64(tomorrow)) })
	}
	if err != nil || first <= keptFrom {
		return err
	}
	start, end := key{tableEvents}, eventPrefix(first)
	// With nothing to remove the mark stays, so a new store under a wrong clock does not set it ahead.
	found := false
	err = s.scan(start, end, func(key, []byte) error {
		found = true
		return errEnough
	})
	if !found {
		return err
	}
	err = s.write(func(w *writes) {
		w.deleteRange(start, end)
		w.deleteRange(key{tableVoids}, newKey(tableVoids).day(first))
		w.putMetaNumber(metaKeptFrom, int64(first))
	})
	if err != nil {
		return err
	}
	return s.db.Compact(ctx, start, end, false)
}

// sweep removes, once a day, the receipts, holds and alert marks that are old
// enough. It needs no user's lock, since nothing is promised
// about a key or a hold that is so old.
func (l *embeddedLedger) sweep(ctx context.Context, now time.Time, today day) error {
	s := l.store
	sweptOn, err := s.metaDay(metaSwept)
	if err != nil || sweptOn == today {
		return err
	}
	// The margin covers an event dated ahead, and a settle that is under way.
	now = now.Add(-2 * maxEventLead)
	oldest := now.Add(-lateWindow)
	receiptsErr := l.expireReceipts(oldest)
	err = s.sweepRange(ctx, key{tableHolds}, holdKey(newULID(oldest)), func(w *writes, _ key, value []byte) error {
		h, err := decodeHold(value)
		if err == nil && h.lapsed(now) {
			w.delete(holdKey(h.id))
			w.closeHold(h)
		}
		return err
	})
	if err = firstError(receiptsErr, err); err != nil {
		return err
	}
	return s.write(func(w *writes) {
		// Changes of billing day can stretch a cycle, so marks outlive any that is likely.
		w.deleteRange(key{tableAlerted}, newKey(tableAlerted).day(today-maxRangeDays))
		w.putMetaNumber(metaSwept, int64(today))
	})
}

// sweepRange works in short scans and small commits, so that it pins no
// memory in pebble and holds up no caller.
func (s *store) sweepRange(ctx context.Context, from, to key, visit func(*writes, key, []byte) error) error {
	const keysPerStep = 2000
	for from != nil && ctx.Err() == nil {
		var w writes
		start, seen := from, 0
		from = nil
		err := s.scan(start, to, func(k key, value []byte) error {
			if seen++; seen > keysPerStep {
				from = append(from, k...)
				return errEnough
			}
			if err := visit(&w, k, value); err != nil {
				s.log.Error("the sweep left a damaged record", "table", string(k[:1]), "error", err)
			}
			return nil
		})
		if err = firstError(err, s.commit(&w)); err != nil {
			return err
		}
	}
	return ctx.Err()
}
