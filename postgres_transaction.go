//go:build postgres

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// idleLimit is how long the server lets a frozen instance keep its locks.
	idleLimit = 2 * time.Second
	// lockLimit is how long a transaction waits for a lock before it looks for a frozen holder, and tries again.
	lockLimit = time.Second
	// viewIdleLimit is for a snapshot, which blocks nobody but keeps old rows from being reused.
	viewIdleLimit = 5 * time.Minute
)

// Advisory locks last for one transaction. Their first key spells "metr".
const (
	lockSpace          = "1835365490"
	sharedSettingsLock = "pg_advisory_xact_lock_shared(" + lockSpace + ", 1)"
	soleSettingsLock   = "pg_advisory_xact_lock(" + lockSpace + ", 1)"
	auditLock          = "pg_advisory_xact_lock(" + lockSpace + ", 2)"
	migrationLock      = "pg_advisory_xact_lock(" + lockSpace + ", 3)"
	erasureLock        = "pg_advisory_xact_lock(" + lockSpace + ", 4)"
	noLock             = "null"
)

// lastWarning is where a connection's data holds the server's latest warning.
const lastWarning = "warning"

// A pgTransaction queues statements, and sends them in one round trip. Its first failure is final.
type pgTransaction struct {
	db    *database
	ctx   context.Context
	limit time.Duration // of one round trip
	conn  *pgxpool.Conn
	batch *pgx.Batch

	err       error
	trips     int
	isFateful bool // A commit has been sent.
}

// transact runs work, and rolls back what it has not committed. While nothing can have been stored, it runs
// work again after a conflict over locks, and once after finding that a connection had died while it was idle.
func (db *database) transact(ctx context.Context, pool *pgxpool.Pool, limit time.Duration, work func(*pgTransaction) error) error {
	for started, hasReconnected := time.Now(), false; ; {
		t := &pgTransaction{db: db, ctx: ctx, limit: limit, batch: new(pgx.Batch)}
		err := t.run(pool, work)
		switch code := refusalOf(t.err).Code; {
		case t.err == nil || ctx.Err() != nil || time.Since(started) > callLimit-lockLimit:
			return err
		case (code == sqlLockTimeout || code == sqlDeadlock) && pool == db.writers:
			db.endFrozenSessions(ctx)
		case t.conn != nil && t.trips == 1 && !t.isFateful && !hasReconnected && time.Since(started) < lockLimit && errors.Is(t.err, errDatabaseAway):
			hasReconnected = true
		default:
			return err
		}
	}
}

func (t *pgTransaction) run(pool *pgxpool.Pool, work func(*pgTransaction) error) error {
	t.roundTrip(func(ctx context.Context) (err error) {
		t.conn, err = pool.Acquire(ctx)
		return err
	})
	if t.trips = 0; t.err != nil {
		return t.err
	}
	defer t.conn.Release()
	defer func() {
		if conn := t.conn.Conn().PgConn(); !conn.IsClosed() && conn.TxStatus() != 'I' {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), callLimit/10)
			defer cancel()
			_ = conn.Exec(ctx, "rollback").Close() // The pool drops a connection on which this fails.
		}
	}()
	err := work(t)
	return firstError(t.err, err)
}

// roundTrip tells the server's failures from the call's.
func (t *pgTransaction) roundTrip(talk func(context.Context) error) {
	if t.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.limit)
	defer cancel()
	t.trips++
	t.err = talk(ctx)
	switch code := refusalOf(t.err).Code; {
	case t.err == nil:
	case errors.Is(t.ctx.Err(), context.Canceled):
		t.err = context.Canceled
	case t.conn == nil || t.conn.Conn().IsClosed() || code == sqlReadOnly || code == sqlStandby:
		// The other connections lead to the same server, and new ones find the URL's current primary.
		if t.err = t.db.away(t.err); t.conn != nil {
			t.db.writers.Reset()
			t.db.readers.Reset()
		}
	case isServerTrouble(code) || ctx.Err() != nil:
		t.err = t.db.away(t.err)
	}
}

// begin sets all that a transaction relies on, whatever the server's defaults. The planner is kept
// to indexes, since a plan that was made for an empty table may still be in use when it is large.
func (t *pgTransaction) begin(lock string, idle, lockWait time.Duration) {
	t.exec("begin isolation level read committed")
	t.settle(lock, idle, lockWait)
}

func (t *pgTransaction) beginSnapshot() {
	t.exec("begin isolation level repeatable read read only")
	t.settle(noLock, viewIdleLimit, 0)
}

func (t *pgTransaction) settle(lock string, idle, lockWait time.Duration) {
	t.exec(`select set_config('idle_in_transaction_session_timeout', $1, true), set_config('lock_timeout', $2, true),
		set_config('synchronous_commit', case current_setting('synchronous_commit') when 'remote_apply' then 'remote_apply' else 'on' end, true),
		set_config('client_min_messages', 'warning', true), set_config('statement_timeout', '0', true), set_config('jit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('plan_cache_mode', 'force_generic_plan', true), `+lock,
		strconv.FormatInt(idle.Milliseconds(), 10), strconv.FormatInt(lockWait.Milliseconds(), 10))
}

// endFrozenSessions ends meterd's own transactions that froze in the middle of a message, where the server's idle timeout does not reach.
func (db *database) endFrozenSessions(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lockLimit/2)
	defer cancel()
	// If this fails, so does the next try, which tells why.
	_, _ = db.writers.Exec(ctx, `select pg_terminate_backend(pid) from pg_stat_activity
		where datname = current_database() and usename = current_user and wait_event_type = 'Client' and state_change < now() - $1::interval
		and pid in (select pid from pg_locks where locktype = 'advisory' and classid = `+lockSpace+` and objid = 1 and granted)`, idleLimit)
}

func (t *pgTransaction) exec(sql string, args ...any) { t.batch.Queue(sql, args...) }

// scan queues a query for one row.
func (t *pgTransaction) scan(sql string, args []any, into ...any) {
	t.batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(into...) })
}

// query queues a query. Its visit must not use the transaction.
func (t *pgTransaction) query(sql string, args []any, visit func(pgx.Rows) error) {
	t.batch.Queue(sql, args...).Query(func(rows pgx.Rows) error { return eachRow(rows, visit) })
}

func eachRow(rows pgx.Rows, visit func(pgx.Rows) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (t *pgTransaction) send() error {
	if batch := t.batch; batch.Len() > 0 {
		t.batch = new(pgx.Batch)
		t.roundTrip(func(ctx context.Context) error { return t.conn.SendBatch(ctx, batch).Close() })
	}
	return t.err
}

// script runs several statements that have no arguments.
func (t *pgTransaction) script(sql string) error {
	t.roundTrip(func(ctx context.Context) error { return t.conn.Conn().PgConn().Exec(ctx, sql).Close() })
	return t.err
}

// commit sends what is queued with it. A server whose wait for a standby is cancelled reports success, and only warns.
func (t *pgTransaction) commit() error {
	data := t.conn.Conn().PgConn().CustomData()
	delete(data, lastWarning)
	t.exec("commit")
	if t.isFateful = true; t.send() == nil && data[lastWarning] != nil {
		t.err = t.db.away(fmt.Errorf("the commit came with a warning: %s", data[lastWarning]))
	}
	return t.err
}

// confirm commits with no change, but with a record in the log, which waits for the standby. A
// refusal may rest on a commit whose own wait was cut short, and which a failover would take back.
func (t *pgTransaction) confirm() error {
	t.exec(`select from meterd.ledger for key share`)
	return t.commit()
}

// write commits statements that need no account's lock.
func (db *database) write(ctx context.Context, queue func(*pgTransaction)) error {
	return db.transact(ctx, db.writers, callLimit, func(t *pgTransaction) error {
		t.begin(noLock, idleLimit, lockLimit)
		queue(t)
		return t.commit()
	})
}
