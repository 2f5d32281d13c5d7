//go:build postgres

package main

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// alertLease is how long an alert is left to the instance that took it. It is longer than a delivery may take.
const alertLease = 30 * time.Second

// dueAlerts times its leases by the database's clock, which is the same for all instances.
func (l *postgresLedger) dueAlerts(ctx context.Context, most int) (due []*alert, err error) {
	now := l.clock()
	err = l.db.write(ctx, func(t *pgTransaction) {
		due = nil
		const free = ` and (sender is null or sender = $1 or sent_until < now()) order by due, id limit $3 for update skip locked`
		collect(t, scanAlert, func(_ userID, a *alert) { due = append(due, a) }, `with
			timely as (select id from meterd.alerts where due <= $4`+free+`), stray as (select id from meterd.alerts where due >= $5`+free+`)
			update meterd.alerts set sender = $1, sent_until = now() + $2::interval
			where id = any(array(table timely union all table stray limit $3)) returning `+alertRows.columns,
			l.instance, alertLease, most, now, now.Add(2*maxAlertBackOff))
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(due, func(a, b *alert) int { return cmp.Or(a.Due.Compare(b.Due), a.ID.Compare(b.ID)) })
	return due, nil
}

func (l *postgresLedger) retryAlert(ctx context.Context, a *alert, due time.Time) error {
	return l.db.write(ctx, func(t *pgTransaction) {
		if due.IsZero() {
			t.exec(`delete from meterd.alerts where id = $1`, uuid(a.ID))
		} else {
			t.exec(`update meterd.alerts set due = $3, attempts = $4, sender = null where id = $1 and sender = $2`, uuid(a.ID), l.instance, due, a.Attempts+1)
		}
	})
}

// releaseAlerts lets other instances take over at once. If it fails, they do when the leases end.
func (l *postgresLedger) releaseAlerts() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.db.write(ctx, func(t *pgTransaction) { t.exec(`update meterd.alerts set sender = null where sender = $1`, l.instance) })
}
