//go:build postgres

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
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
	const byDay, byPeriod = "meterd.date_of(day), position", "meterd.date_of(period_start)"
	return firstError(l.finishErasures(ctx),
		l.sweep(ctx, "receipts", "starts", `starts >= $1 and starts < $2 and is_gate`, []any{new(time.Time)}, l.clock().Add(-repeatWindow-maxClockSkew)),
		l.sweep(ctx, "receipts", "starts", `starts >= $1 and starts < $2 and not is_gate`, []any{new(time.Time)}, oldest),
		l.sweep(ctx, "holds", "id", `id >= $1 and id < $2 and expires < $3`, []any{new([16]byte)}, uuid(newULID(oldest)), oldest),
		// Changes of billing day can stretch a cycle, so marks outlive any that is likely.
		l.sweep(ctx, "alert_marks", byPeriod, byPeriod+` between $1 and meterd.date_of($2)`, []any{new(time.Time)}, int32(e.today-maxRangeDays-1)),
		l.sweep(ctx, "events", byDay, `(`+byDay+`) >= ($1, $2) and meterd.date_of(day) < meterd.date_of($3)`,
			[]any{new(time.Time), new(int64)}, int32(min(e.eventsBefore, keptFrom))))
}

// sweep removes rows in small commits, and leaves those that someone has locked, so instances that sweep together share the work.
// The condition's first arguments are the place in the order that it has reached. Removed rows stay in the index while a backup
// runs, and a step that began at the start would have to pass them all.
func (l *postgresLedger) sweep(ctx context.Context, table, order, condition string, reached []any, args ...any) (err error) {
	step := fmt.Sprintf(`with gone as (delete from meterd.%s where ctid = any(array(
			select ctid from meterd.%[1]s where %[2]s order by %[3]s limit %[4]d for update skip locked)) returning *)
		select %[3]s, count(*) over () from gone order by row(%[3]s) desc limit 1`, table, condition, order, rowsInSweep)
	for removed := rowsInSweep; removed == rowsInSweep && err == nil; {
		err = l.db.write(ctx, func(t *pgTransaction) {
			removed = 0
			t.query(step, slices.Concat(reached, args), func(row pgx.Rows) error { return row.Scan(append(reached, &removed)...) })
		})
	}
	return err
}
