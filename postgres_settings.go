//go:build postgres

package main

import (
	"context"
	"time"
)

// A settingsStamp is what every transaction reads of the ledger's own row.
type settingsStamp struct {
	schema      int
	version     int64
	serverStart time.Time
	isRestoring bool
}

type storedSettings struct {
	settings
	version     int64
	serverStart time.Time
}

func (s *settingsStamp) queue(t *pgTransaction) {
	t.scan(`select schema_version, settings_version, pg_postmaster_start_time(), is_restoring from meterd.ledger`, nil,
		&s.schema, &s.version, &s.serverStart, &s.isRestoring)
}

// settingsAt returns those of a stamp, which the transaction has read under the settings' lock or in a snapshot.
func (l *postgresLedger) settingsAt(t *pgTransaction, stamp *settingsStamp) (*settings, error) {
	if err := firstError(t.send(), checkSchema(stamp.schema)); err != nil {
		return nil, err
	} else if stamp.isRestoring {
		return nil, l.db.away(errRestoreUnfinished)
	}
	if known := l.settings.Load(); known.version == stamp.version && known.serverStart.Equal(stamp.serverStart) {
		return &known.settings, nil
	}
	s := &storedSettings{settings: settings{plans: map[planName]*plan{}, meters: map[meterName]*declaredMeter{}}, version: stamp.version, serverStart: stamp.serverStart}
	t.scan(`select timezone, closed_through, steady_clock from meterd.ledger`, nil, &s.timezone, (*int32)(&s.closedThrough), &s.clock)
	collect(t, scanDocument[plan], func(_ userID, p *plan) { s.plans[p.Name] = p }, `select name, document from meterd.plans`)
	collect(t, scanDocument[declaredMeter], func(_ userID, m *declaredMeter) { s.meters[m.Name] = m }, `select name, document from meterd.meters`)
	if err := t.send(); err != nil {
		return nil, err
	}
	l.settings.Store(s)
	return &s.settings, nil
}

func (l *postgresLedger) configure(ctx context.Context, decide func(view) (settings, *auditEntry, error)) error {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	return l.db.transact(limited, l.db.writers, callLimit, func(t *pgTransaction) error {
		t.begin(soleSettingsLock, idleLimit, lockLimit)
		v, err := l.newView(t)
		if err != nil {
			return err
		}
		next, entry, err := decide(v)
		if err = firstError(ctx.Err(), err); err != nil {
			return firstError(t.confirm(), err)
		}
		var w pgWrites
		if entry != nil {
			queueAudit(t, v.at.now, w.document(entry))
		}
		queueSettings(t, &w, v.at.settings, &next)
		return t.commit()
	})
}

func queueSettings(t *pgTransaction, w *pgWrites, old, next *settings) {
	t.exec(`update meterd.ledger set settings_version = settings_version + 1, timezone = $1, closed_through = $2`, next.timezone, int32(next.closedThrough))
	t.exec(`delete from meterd.plans where name = any($1)`, putDocuments(w, planRows, old.plans, next.plans))
	t.exec(`delete from meterd.meters where name = any($1)`, putDocuments(w, meterRows, old.meters, next.meters))
	w.queue(t)
}

// putDocuments returns the names that are gone.
func putDocuments[N ~string, V any](w *pgWrites, table *pgTable, old, next map[N]*V) (gone []string) {
	for name, value := range next {
		if old[name] != value {
			w.put(table, nil, string(name), w.document(value))
		}
	}
	for name := range old {
		if next[name] == nil {
			gone = append(gone, string(name))
		}
	}
	return gone
}
