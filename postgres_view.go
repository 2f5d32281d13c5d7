//go:build postgres

package main

import (
	"context"
	"encoding/json"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/oklog/ulid/v2"
)

// A pgView is a transaction that nothing changes under: a snapshot, or one that has the settings' lock to itself.
type pgView struct {
	*pgTransaction
	at      moment
	cursors int // how many are open
}

func (l *postgresLedger) read(ctx context.Context, use func(view) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.db.transact(ctx, l.db.readers, callLimit, func(t *pgTransaction) error {
		t.beginSnapshot()
		v, err := l.newView(t)
		if err != nil {
			return err
		}
		return use(v)
	})
}

func (l *postgresLedger) newView(t *pgTransaction) (*pgView, error) {
	var stamp settingsStamp
	stamp.queue(t)
	s, err := l.settingsAt(t, &stamp)
	return &pgView{pgTransaction: t, at: moment{l.clock(), s}}, err
}

func (v *pgView) moment() moment { return v.at }

func (v *pgView) interrupted() error { return firstError(v.err, v.ctx.Err()) }

// A list is fetched in pages that grow up to these bounds.
const (
	firstFetchRows = 32
	maxFetchRows   = 2048
	maxFetchBytes  = 1 << 20
)

type ownedRow[T any] struct {
	user  userID
	value *T
}

// stream visits a query's rows in bounded memory. It reads each page before it visits any of it, so a visit may use the view.
func stream[T any](v *pgView, scan scanner[T], visit func(userID, *T) error, sql string, args ...any) error {
	v.cursors++
	defer func() { v.cursors-- }()
	cursor := "list" + strconv.Itoa(v.cursors)
	v.exec("declare "+cursor+" no scroll cursor for "+sql, args...)
	err := v.send()
	defer v.exec("close " + cursor) // It goes with the next round trip, if there is one.
	for rows, isLast := firstFetchRows, false; err == nil && !isLast; {
		var page []ownedRow[T]
		bytes, conn := 1, v.conn.Conn()
		v.roundTrip(func(ctx context.Context) error {
			// This statement is not prepared, since its columns depend on the cursor.
			result := conn.PgConn().ExecParams(ctx, "fetch "+strconv.Itoa(rows)+" from "+cursor, nil, nil, nil, []int16{pgtype.BinaryFormatCode})
			keep := scan.then(func(user userID, value *T) { page = append(page, ownedRow[T]{user, value}) })
			return eachRow(pgx.RowsFromResultReader(conn.TypeMap(), result), func(row pgx.Rows) error {
				for _, raw := range row.RawValues() {
					bytes += len(raw)
				}
				return keep(row)
			})
		})
		err = visitEach(v, page, func(row ownedRow[T]) error { return visit(row.user, row.value) })
		isLast, rows = len(page) < rows, max(1, min(4*rows, maxFetchRows, rows*maxFetchBytes/bytes))
	}
	return unlessEnough(err)
}

// visitEach passes errEnough on.
func visitEach[T any](v *pgView, items []T, visit func(T) error) error {
	for _, item := range items {
		if err := v.interrupted(); err != nil {
			return err
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return v.interrupted()
}

func ownerless[T any](visit func(*T) error) func(userID, *T) error {
	return func(_ userID, value *T) error { return visit(value) }
}

// findOne returns nil if the query has no row.
func findOne[T any](v *pgView, scan scanner[T], sql string, args ...any) (found *T, err error) {
	collect(v.pgTransaction, scan, func(_ userID, value *T) { found = value }, sql, args...)
	err = v.send()
	return found, err
}

func (v *pgView) events(user userID, days span, cursor ulid.ULID, visit func(*event) error) error {
	lastDay, before := days.to, position(math.MaxInt64)
	if !cursor.IsZero() {
		lastDay, before = locateEvent(cursor)
		ev, err := findOne(v, scanEvent, findEvents, []string{string(user)}, []int32{int32(lastDay)}, []int64{int64(before)})
		if ev == nil || ev.id != cursor || !days.contains(lastDay) {
			return firstError(err, errOtherCursor)
		}
	}
	return stream(v, scanEvent, ownerless(visit), `select `+eventRows.columns+` from meterd.events
		where user_id = $1 and day >= $2 and (day, position) < ($3, $4) order by day desc, position desc`,
		string(user), int32(days.from), int32(lastDay), int64(before))
}

func (v *pgView) eventsKeptFrom() (first day, err error) {
	v.scan(`select events_kept_from from meterd.ledger`, nil, (*int32)(&first))
	err = v.send()
	return first, err
}

// afterUser and inUserOrder page through users as the interface orders them, from the one in $1.
const (
	afterUser   = ` (length(user_id), user_id) > (length($1::text), $1::text) `
	inUserOrder = ` order by length(user_id), user_id `
)

func (v *pgView) quotas(naming reference, after userID, visit func(userID, *quota) error) error {
	if naming == (reference{}) {
		return stream(v, scanDocument[quota], visit, `select user_id, document from meterd.quotas where`+afterUser+inUserOrder, string(after))
	}
	return stream(v, scanDocument[quota], visit, `select user_id, (select document from meterd.quotas where user_id = r.user_id)
		from meterd.quota_references as r where kind = $2 and name = $3 and`+afterUser+inUserOrder, string(after), int16(naming.kind), naming.name)
}

func (v *pgView) grant(id ulid.ULID) (*grant, error) {
	return findOne(v, scanDocument[grant], `select user_id, document from meterd.grants where id = $1`, uuid(id))
}

func (v *pgView) grants(user userID, after ulid.ULID, visit func(*grant) error) error {
	return stream(v, scanDocument[grant], ownerless(visit), `select user_id, document from meterd.grants where user_id = $1 and id > $2 order by id`, string(user), uuid(after))
}

func (v *pgView) apiKey(id ulid.ULID) (*apiKey, error) {
	return findOne(v, scanAPIKey, `select `+apiKeyRows.columns+` from meterd.api_keys where id = $1`, uuid(id))
}

func (v *pgView) apiKeys(user userID, after ulid.ULID, visit func(*apiKey) error) error {
	list := `select ` + apiKeyRows.columns + ` from meterd.api_keys where id > $1`
	if user == "" {
		return stream(v, scanAPIKey, ownerless(visit), list+` order by id`, uuid(after))
	}
	return stream(v, scanAPIKey, ownerless(visit), list+` and user_id = $2 order by id`, uuid(after), string(user))
}

func (v *pgView) audit(before position, visit func(position, json.RawMessage) error) error {
	return stream(v, scanAudit, func(_ userID, stored *storedAudit) error { return visit(stored.at, stored.entry) },
		`select position, entry from meterd.audit where position < $1 order by position desc`, int64(min(before, math.MaxInt64)))
}
