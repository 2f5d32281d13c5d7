package main

import (
	"context"
	"time"

	"github.com/oklog/ulid/v2"
)

// removeEventsBefore drops the events of earlier days and gives their space
// back. Their counters stay.
func (s *store) removeEventsBefore(ctx context.Context, first day) error {
	keptFrom, err := s.metaDay(metaKeptFrom)
	if err != nil || first <= keptFrom {
		return err
	}
	start, end := key{tableEvents}, newKey(tableEvents).day(first)
	err = s.write(func(c *changes) {
		c.deleteRange(start, end)
		c.deleteRange(key{tableVoids}, newKey(tableVoids).day(first))
		c.putMetaNumber(metaKeptFrom, int64(first))
	})
	if err != nil {
		return err
	}
	return s.reclaim(ctx, start, end)
}

// unpinRetention repairs a store from which the first release, under a clock that was
// far ahead, removed the events of days that are yet to come.
func (s *store) unpinRetention(tomorrow day) error {
	keptFrom, err := s.metaDay(metaKeptFrom)
	if err != nil || keptFrom <= tomorrow {
		return err
	}
	return s.write(func(c *changes) { c.putMetaNumber(metaKeptFrom, int64(tomorrow)) })
}

// sweep removes, once a day, the receipts, holds and alert marks that have had
// their time. It needs no user's lock, since nothing is promised
// about a key or a hold that is so old.
func (s *store) sweep(ctx context.Context, now time.Time, today day) error {
	sweptOn, err := s.metaDay(metaSwept)
	if err != nil || sweptOn == today {
		return err
	}
	// The margin covers an event dated ahead, and a settle that is under way.
	now = now.Add(-2 * maxEventLead)
	oldest := now.Add(-lateWindow)
	err = s.sweepRange(ctx, key{tableReceipts}, key{tableReceipts + 1}, func(c *changes, k key, value []byte) error {
		r, err := decodeReceipt(value)
		if err == nil && r.id.Timestamp().Add(r.ttl).Before(oldest) {
			c.delete(k)
		}
		return err
	})
	if err != nil {
		return err
	}
	var oldestID ulid.ULID
	if err := oldestID.SetTime(ulid.Timestamp(oldest)); err != nil {
		return err
	}
	err = s.sweepRange(ctx, key{tableHolds}, holdKey(oldestID), func(c *changes, _ key, value []byte) error {
		h, err := decodeHold(value)
		if err == nil && h.lapsed(now) {
			c.deleteHold(&h)
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.write(func(c *changes) {
		// Changes of billing day can stretch a cycle, so marks outlive any that is likely.
		c.deleteRange(key{tableAlerted}, newKey(tableAlerted).day(today-maxRangeDays))
		c.putMetaNumber(metaSwept, int64(today))
	})
}

// sweepRange works in short scans and small commits, so that it pins no
// memory in pebble and holds up no caller.
func (s *store) sweepRange(ctx context.Context, from, to key, visit func(*changes, key, []byte) error) error {
	const keysPerStep = 2000
	for from != nil && ctx.Err() == nil {
		var c changes
		start, seen := from, 0
		from = nil
		err := s.scan(start, to, func(k key, value []byte) error {
			if seen++; seen > keysPerStep {
				from = append(from, k...)
				return errEnough
			}
			if err := visit(&c, k, value); err != nil {
				s.log.Error("the sweep left a damaged record", "table", string(k[:1]), "error", err)
			}
			return nil
		})
		if err == nil && !c.isEmpty() {
			err = s.commit(&c)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}
