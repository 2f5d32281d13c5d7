//go:build postgres

package main

import (
	"context"
	"strconv"
)

const rowsInSweep = 5000

func (l *postgresLedger) expire(ctx context.Context, e expiry) error {
	var keptFrom day
	err := l.db.write(ctx, func(t *pgTransaction) {
		// With nothing to remove the mark stays, so a new ledger under a wrong clock does not set it ahead.
		t.scan(`update meterd.ledger set steady_clock = $1, events_kept_from = least($3, greatest(events_kept_from,
				case when (select min(meterd.date_of(day)) from meterd.events) < meterd.date_of($2) then $2 end))
			where not is_restoring returning events_kept_from`, []any{&e.clock, int32(e.eventsBefore), int32(e.tomorrow)}, (*int32)(&keptFrom))
	})
	if err != nil {
		return err
	}
	// The margin covers an event dated ahead, and a settle that is under way.
	oldest := e.now.Add(-2*maxEventLead - lateWindow)
	return firstError(l.finishErasures(ctx),
		l.sweep(ctx, "receipts", `is_gate and starts < $1 order by starts`, l.clock().Add(-repeatWindow-maxClockSkew)),
		l.sweep(ctx, "receipts", `not is_gate and starts < $1 order by starts`, oldest),
		l.sweep(ctx, "holds", `id < $1 and expires < $2 order by id`, uuid(newULID(oldest)), oldest),
		// Changes of billing day can stretch a cycle, so marks outlive any that is likely.
		l.sweep(ctx, "alert_marks", `meterd.date_of(period_start) < meterd.date_of($1)`, int32(e.today-maxRangeDays)),
		l.sweep(ctx, "events", `meterd.date_of(day) < meterd.date_of($1) order by meterd.date_of(day), position`, int32(min(e.eventsBefore, keptFrom))))
}

// sweep removes rows in small commits, and leaves those that someone has locked. Instances that sweep together share the work.
func (l *postgresLedger) sweep(ctx context.Context, table, condition string, args ...any) (err error) {
	for removed := rowsInSweep; removed == rowsInSweep && err == nil; {
		err = l.db.write(ctx, func(t *pgTransaction) {
			t.scan(`with gone as (delete from meterd.`+table+` where ctid = any(array(select ctid from meterd.`+table+` where `+condition+
				` limit `+strconv.Itoa(rowsInSweep)+` for update skip locked)) returning 1) select count(*) from gone`, args, &removed)
		})
	}
	return err
}
