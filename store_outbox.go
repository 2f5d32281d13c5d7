package main

import (
	"bytes"
	"context"
	"time"
)

// dueAlerts removes a damaged alert that it meets, so that it holds up no other.
func (l *embeddedLedger) dueAlerts(ctx context.Context, most int) (due []*alert, err error) {
	if l.store.needRoom(roomForAdmin) != nil {
		return nil, nil //nolint:nilerr // A delivery could not be noted, so it would be repeated without end.
	}
	var damaged writes
	visit := func(k key, value []byte) error {
		if len(due) == most {
			return errEnough
		}
		if a, err := decodeDocument[alert](value); err == nil && bytes.Equal(outboxKey(a), k) {
			due = append(due, a)
		} else {
			l.store.log.Error("alert abandoned", "error", errDamagedRecord)
			damaged.delete(k)
		}
		return nil
	}
	now := l.clock()
	err = l.store.readDurable(l.store.db.NewSnapshot(), func(r reader) error {
		return firstError(r.until(ctx).scan(key{tableOutbox}, newKey(tableOutbox).time(now).end(), visit),
			r.until(ctx).scan(newKey(tableOutbox).time(now.Add(2*maxAlertBackOff)), key{tableOutbox + 1}, visit))
	})
	return due, firstError(err, l.store.commit(&damaged))
}

func (l *embeddedLedger) retryAlert(ctx context.Context, a *alert, due time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if due.IsZero() {
		return l.store.write(func(w *writes) { w.delete(outboxKey(a)) })
	}
	// An erasure may have removed the alert while it was on its way.
	end, err := l.erasures.turn.takeTurn(ctx)
	defer end()
	if _, waits, getErr := l.store.get(outboxKey(a)); err != nil || !waits {
		return firstError(err, hideDamage(getErr))
	}
	return l.store.write(func(w *writes) {
		w.delete(outboxKey(a))
		w.putAlert(&alert{a.ID, due, a.Attempts + 1, a.Body})
	})
}
