//go:build postgres

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/oklog/ulid/v2"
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

// finishErasure may rightly take long, so no deadline can tell that the database has gone. It is watched from another connection.
func (l *postgresLedger) finishErasure(ctx context.Context, user userID) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running atomic.Pointer[pgSession]
	go func() { cancel(l.watch(ctx, &running)) }()

	endTurn, err := l.erasures.takeTurn(ctx)
	defer endTurn()
	if err == nil {
		err = l.db.transact(ctx, l.db.writers, callLimit, func(t *pgTransaction) error {
			s := new(pgSession)
			t.begin(noLock, idleLimit, 0)
			t.scan(`select pg_backend_pid(), pg_postmaster_start_time()`, nil, &s.process, &s.serverStart)
			if t.send() != nil {
				return t.err
			}
			running.Store(s)
			t.limit = longStepLimit
			return eraseRows(t, user)
		})
	}
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// A pgSession is the server's end of a connection.
type pgSession struct {
	process     int32
	serverStart time.Time
}

// watchInterval and callLimit together are how long a silent database goes unnoticed.
const watchInterval = 250 * time.Millisecond

var errSessionLost = errors.New("the primary no longer has the session of an erasure")

// watch returns once the database does not answer, or has lost the session, if there is one yet.
func (l *postgresLedger) watch(ctx context.Context, running *atomic.Pointer[pgSession]) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(watchInterval):
		}
		// A check that was cancelled would cost its connection.
		if s := running.Load(); s != nil {
			err = l.db.findSession(context.WithoutCancel(ctx), s)
		} else {
			_, err = l.holdUser(ctx, ulid.ULID{}) // Any lookup would do. They are shared, so all who wait for a turn ask as one.
		}
	}
	return err
}

func (db *database) findSession(ctx context.Context, s *pgSession) error {
	var isThere bool
	err := db.transact(ctx, db.writers, callLimit, func(t *pgTransaction) error {
		t.scan(`select exists (select from pg_stat_activity where pid = $1) and pg_postmaster_start_time() = $2`, []any{s.process, s.serverStart}, &isThere)
		return t.send()
	})
	if err == nil && !isThere {
		return db.away(errSessionLost)
	}
	return err
}

func eraseRows(t *pgTransaction, user userID) error {
	e := &erasure{user: user}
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
