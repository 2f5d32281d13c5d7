//go:build postgres

package main

import (
	"context"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"
)

// beginErasure is the part that runs in a group. The account then takes no call, so the rest,
// which may be millions of rows, needs no lock that another user's call could wait for.
func (a *pgAccount) beginErasure(e *erasure) {
	a.isErasing = true
	a.group.exec(`insert into meterd.erasures values ($1, $2)`, string(e.user), string(e.heir))
}

// finishErasures completes those whose instance failed in between.
func (l *postgresLedger) finishErasures(ctx context.Context) error {
	var users []string
	err := l.db.write(ctx, func(t *pgTransaction) {
		t.scan(`select array(select user_id from meterd.erasures for update skip locked)`, nil, &users)
	})
	for i := 0; i < len(users) && err == nil; i++ {
		err = l.finishErasure(ctx, userID(users[i]))
	}
	return err
}

func (l *postgresLedger) finishErasure(ctx context.Context, user userID) error {
	endTurn, err := l.erasures.takeTurn(ctx)
	defer endTurn()
	if err != nil {
		return err
	}
	return l.db.transact(ctx, l.db.writers, longStepLimit, func(t *pgTransaction) error {
		e := &erasure{user: user}
		t.begin(noLock, idleLimit, 0)
		t.query(`delete from meterd.erasures where user_id = $1 returning heir`, []any{string(user)}, func(row pgx.Rows) error { return row.Scan((*string)(&e.heir)) })
		if t.send() != nil || e.heir == "" {
			return t.err // Another instance has finished it.
		}
		if err := scrubTexts(&pgView{pgTransaction: t}, e); err != nil {
			return err
		}
		var pools []string
		t.scan(`select array(select distinct pool from meterd.holds where user_id = $1 and is_open and pool is not null)`, []any{string(user)}, &pools)
		for _, table := range []string{"events", "holds", "grants", "receipts", "api_keys", "alert_marks"} {
			t.exec(`delete from meterd.`+table+` where user_id = $1`, string(user))
		}
		for _, rename := range []string{
			`events set pool = $2 where pool = $1 and (user_id, day) in (select member, day from meterd.member_totals where user_id = $1)`,
			`holds set pool = $2 where pool = $1`, `member_totals set member = $2 where member || '' = $1`,
			`member_totals set user_id = $2 where user_id = $1`, `counters set user_id = $2 where user_id = $1`, `quotas set user_id = $2 where user_id = $1`,
		} {
			t.exec(`update meterd.`+rename, string(user), string(e.heir))
		}
		if err := t.send(); err != nil {
			return err
		}
		// A new epoch makes every instance drop the user's holds from the pools that it has cached.
		t.exec(`select from meterd.accounts where user_id = any($1) order by user_id for update`, append(pools, string(user)))
		t.exec(`update meterd.accounts set epoch = $2 where user_id = any($1)`, pools, rand.Int64())
		t.exec(`update meterd.accounts set user_id = $2, epoch = $3, state = $4 where user_id = $1`, string(user), string(e.heir), rand.Int64(), unknownState)
		return t.commit()
	})
}

func scrubTexts(v *pgView, e *erasure) error {
	// Erasures take turns here, since one entry can name two users.
	v.exec("select " + erasureLock)
	err := stream(v, scanAlert, func(_ userID, a *alert) error {
		if e.isAbout(a) {
			v.exec(`delete from meterd.alerts where id = $1`, uuid(a.ID))
		}
		return nil
	}, `select `+alertRows.columns+` from meterd.alerts where strpos(body::text, $1) > 0`, string(e.marker()))
	return firstError(err, stream(v, scanAudit, func(_ userID, stored *storedAudit) error {
		if scrubbed := e.scrub(stored.entry); scrubbed != nil {
			v.exec(`update meterd.audit set entry = $2 where position = $1`, int64(stored.at), []byte(scrubbed))
		}
		if v.batch.Len() < maxFetchRows {
			return nil
		}
		return v.send()
	}, `select position, entry from meterd.audit where strpos(entry::text, $1) > 0`, string(e.marker())))
}
