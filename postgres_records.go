//go:build postgres

package main

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"time"
)

// A recordLister lists one table after the other, until a visit fails or has had enough.
type recordLister struct {
	view  *pgView
	visit func(*record) error
	err   error
}

func listRecords[T any](l *recordLister, scan scanner[T], wrap func(userID, *T) *record, sql string) {
	if l.err == nil {
		err := stream(l.view, scan, func(user userID, value *T) error {
			l.err = l.visit(wrap(user, value))
			return l.err
		}, sql)
		l.err = firstError(l.err, err)
	}
}

func (v *pgView) records(visit func(*record) error) error {
	head := ledgerHead{settings: *v.at.settings}
	head.clock = steadyState{}
	v.scan(`select events_kept_from, steady_clock from meterd.ledger`, nil, (*int32)(&head.eventsKeptFrom), &head.clock)
	if err := v.send(); err != nil {
		return err
	}
	l := &recordLister{v, visit, visit(&record{head: &head})}
	listRecords(l, scanDocument[quota], func(user userID, q *quota) *record { return &record{user: user, quota: q} },
		`select user_id, document from meterd.quotas order by user_id`)
	listRecords(l, scanCounter, func(user userID, c *counter) *record { return &record{user: user, counter: c} },
		`select `+counterRows.columns+` from meterd.counters order by user_id, day, endpoint, book`)
	listRecords(l, scanMemberTotal, func(user userID, m *memberTotal) *record { return &record{user: user, member: m} },
		`select `+memberRows.columns+` from meterd.member_totals order by user_id, day, member`)
	listRecords(l, scanReceipt, func(user userID, r *receipt) *record { return &record{user: user, receipt: r} },
		`select `+receiptRows.columns+` from meterd.receipts where not is_gate`)
	listRecords(l, scanMark, func(user userID, m *alertMark) *record { return &record{user: user, mark: m} }, `select `+markRows.columns+` from meterd.alert_marks`)
	listRecords(l, scanHold, func(_ userID, h *hold) *record { return &record{hold: h} }, `select user_id, pool, body from meterd.holds order by id`)
	listRecords(l, scanDocument[grant], func(_ userID, g *grant) *record { return &record{grant: g} }, `select user_id, document from meterd.grants order by id`)
	listRecords(l, scanAPIKey, func(_ userID, k *apiKey) *record { return &record{apiKey: k} }, `select `+apiKeyRows.columns+` from meterd.api_keys order by id`)
	listRecords(l, scanAlert, func(_ userID, a *alert) *record { return &record{alert: a} }, `select `+alertRows.columns+` from meterd.alerts order by id`)
	listRecords(l, scanAudit, func(_ userID, a *storedAudit) *record { return &record{audit: a} }, `select position, entry from meterd.audit order by position`)
	listRecords(l, scanEvent, func(_ userID, ev *event) *record { return &record{event: ev} },
		`select `+eventRows.columns+` from meterd.events order by meterd.date_of(day), position`)
	return unlessEnough(l.err)
}

const (
	// longStepLimit is for a statement whose work grows with the data.
	longStepLimit = time.Hour
	loadStepBytes = 4 << 20
)

var errDatabaseInUse = errors.New("the database already holds a ledger; restore into an empty one")

// load is one transaction. The mark that is set before it keeps an instance from taking the empty result of a failure for a ledger.
func (l *postgresLedger) load(ctx context.Context, records iter.Seq2[*record, error]) error {
	err := l.db.transact(ctx, l.db.writers, callLimit, func(t *pgTransaction) error {
		var isUsed bool
		t.begin(soleSettingsLock, idleLimit, lockLimit)
		t.scan(`select exists (select from meterd.accounts) or exists (select from meterd.audit) or exists (select from meterd.plans)`, nil, &isUsed)
		if t.send() != nil || isUsed {
			return errDatabaseInUse
		}
		t.exec(`update meterd.ledger set is_restoring = true`)
		return t.commit()
	})
	if err != nil {
		return err
	}
	return l.db.transact(ctx, l.db.writers, longStepLimit, func(t *pgTransaction) error {
		var isFirst bool
		t.begin(noLock, viewIdleLimit, 0)
		t.scan(`select is_restoring from meterd.ledger for update`, nil, &isFirst)
		if t.send() != nil || !isFirst {
			return errDatabaseInUse
		}
		var w pgWrites
		for r, err := range records {
			if err != nil {
				return err
			}
			if w.putRecord(t, r); w.size >= loadStepBytes {
				if w.queue(t); t.send() != nil {
					return t.err
				}
			}
		}
		w.queue(t)
		t.exec(`insert into meterd.accounts (user_id, epoch, state) select user_id, $2, $1 from (
			select user_id from meterd.quotas union select user_id from meterd.counters union select user_id from meterd.receipts
			union select user_id from meterd.holds union select pool from meterd.holds where pool is not null union select user_id from meterd.grants
			union select user_id from meterd.api_keys union select user_id from meterd.alert_marks) as users`, unknownState, rand.Int64())
		t.exec(`update meterd.ledger set is_restoring = false`)
		return t.commit()
	})
}

func (w *pgWrites) putRecord(t *pgTransaction, r *record) {
	switch {
	case r.event != nil:
		w.putEvent(r.event)
	case r.head != nil:
		t.exec(`update meterd.ledger set events_kept_from = $1, steady_clock = $2`, int32(r.head.eventsKeptFrom), w.document(r.head.clock))
		queueSettings(t, w, new(settings), &r.head.settings)
	case r.quota != nil:
		w.putQuota(r.user, r.quota)
	case r.counter != nil:
		w.addCounter(r.user, r.counter)
	case r.member != nil:
		w.addMemberTotal(r.user, r.member)
	case r.receipt != nil:
		w.putReceipt(r.user, r.receipt)
	case r.mark != nil:
		w.putMark(r.user, *r.mark)
	case r.hold != nil:
		w.putHold(r.hold, 0, 0)
	case r.grant != nil:
		w.putGrant(r.grant, 0)
	case r.apiKey != nil:
		w.putAPIKey(r.apiKey)
	case r.alert != nil:
		w.putAlert(r.alert)
	case r.audit != nil:
		w.put(auditRows, nil, int64(r.audit.at), bytes.Clone(r.audit.entry))
	}
}
