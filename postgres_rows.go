//go:build postgres

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/oklog/ulid/v2"
)

// A pgTable is the statement that writes any number of a table's rows, from one array for each column.
type pgTable struct {
	columns string
	insert  string
}

// newTable takes "name type" for each column. A row is merged into the one that has the same first keyColumns, unless that is 0.
func newTable(name string, keyColumns int, merge func(column, kind string) string, columns string) *pgTable {
	var names, arrays, changes []string
	for i, column := range strings.Split(columns, ",") {
		name, kind, _ := strings.Cut(strings.TrimSpace(column), " ")
		if names, arrays = append(names, name), append(arrays, fmt.Sprintf("$%d::%s[]", i+1, kind)); i >= keyColumns && merge != nil {
			changes = append(changes, name+" = "+merge(name, kind))
		}
	}
	list := func(parts []string) string { return strings.Join(parts, ", ") }
	insert := fmt.Sprintf("insert into meterd.%s as stored (%s) select * from unnest(%s)", name, list(names), list(arrays))
	if keyColumns > 0 {
		insert += fmt.Sprintf(" on conflict (%s) do update set %s", list(names[:keyColumns]), list(changes))
	}
	return &pgTable{list(names), insert}
}

func replaced(column, _ string) string { return "excluded." + column }

// summed adds numbers, and objects of numbers by their keys, so that a total need not be fetched to be changed.
func summed(column, kind string) string {
	if kind != "jsonb" {
		return "stored." + column + " + excluded." + column
	}
	return fmt.Sprintf(`case when excluded.%s is null then stored.%[1]s else (select jsonb_object_agg(key, sum) from (
		select key, sum(value::bigint) from (select * from jsonb_each(stored.%[1]s) union all select * from jsonb_each(excluded.%[1]s)) as parts
		group by key) as sums where sum <> 0) end`, column)
}

var (
	quotaRows     = newTable("quotas", 1, replaced, "user_id text, document json")
	referenceRows = newTable("quota_references", 0, nil, "user_id text, kind smallint, name text")
	counterRows   = newTable("counters", 4, summed, "user_id text, day integer, endpoint text, book smallint, count bigint, quantity bigint, quantities jsonb, credited jsonb")
	// The server takes long to prepare the sum of two objects, even where no row has any.
	plainCounterRows = newTable("counters", 4, summed, "user_id text, day integer, endpoint text, book smallint, count bigint, quantity bigint")
	memberRows       = newTable("member_totals", 3, summed, "user_id text, day integer, member text, count bigint, quantity bigint, quantities jsonb, credited jsonb")
	receiptRows      = newTable("receipts", 2, replaced, "user_id text, key bytea, is_gate boolean, starts timestamptz, body bytea")
	holdRows         = newTable("holds", 1, replaced, "id uuid, user_id text, pool text, user_version bigint, pool_version bigint, is_open boolean, expires timestamptz, body bytea")
	grantRows        = newTable("grants", 2, replaced, "user_id text, id uuid, version bigint, has_rest boolean, document json")
	apiKeyRows       = newTable("api_keys", 0, nil, "user_id text, id uuid, hash bytea, document json")
	markRows         = newTable("alert_marks", 5, replaced, "user_id text, period_start integer, policy text, endpoint text, percent bigint, size bigint")
	alertRows        = newTable("alerts", 0, nil, "id uuid, due timestamptz, attempts integer, body json")
	auditRows        = newTable("audit", 1, replaced, "position bigint, entry json")
	planRows         = newTable("plans", 1, replaced, "name text, document json")
	meterRows        = newTable("meters", 1, replaced, "name text, document json")
	eventRows        = newTable("events", 0, nil, `user_id text, day integer, position bigint, id uuid, endpoint text, quantity bigint, quantities jsonb,
		occurred_at timestamptz, idempotency_key text, key_id uuid, pool text, void_reason text, voided_at timestamptz, details bytea`)
)

// pgWrites gather rows until they are queued. Values are of the types that the driver takes.
type pgWrites struct {
	tables []*pendingRows
	size   int // a rough count of bytes
	err    error
}

type pendingRows struct {
	table   *pgTable
	columns [][]any
	places  map[any]int
}

// put adds a row. One statement cannot write a row twice, so it replaces an earlier one with the same key, unless that is nil.
func (w *pgWrites) put(table *pgTable, key any, values ...any) {
	i := slices.IndexFunc(w.tables, func(rows *pendingRows) bool { return rows.table == table })
	if i < 0 {
		i, w.tables = len(w.tables), append(w.tables, &pendingRows{table: table, columns: make([][]any, len(values))})
	}
	rows := w.tables[i]
	place, isRepeat := rows.places[key]
	if !isRepeat && key != nil {
		rows.places = with(rows.places, key, len(rows.columns[0]))
	}
	for column, value := range values {
		if isRepeat {
			rows.columns[column][place] = value
		} else {
			rows.columns[column] = append(rows.columns[column], value)
		}
		data, _ := value.([]byte)
		w.size += 64 + len(data)
	}
}

func (w *pgWrites) queue(t *pgTransaction) {
	for _, rows := range w.tables {
		arrays := make([]any, len(rows.columns))
		for i, column := range rows.columns {
			arrays[i] = pgtype.FlatArray[any](column)
		}
		t.exec(rows.table.insert, arrays...)
	}
	t.err = firstError(t.err, w.err)
	*w = pgWrites{}
}

func (w *pgWrites) document(value any) []byte {
	data, err := json.Marshal(value)
	w.err = firstError(w.err, err)
	return data
}

func nullText[T ~string](text T) any {
	if text == "" {
		return nil
	}
	return string(text)
}

func nullAmounts(a amounts) any {
	if len(a) == 0 {
		return nil
	}
	data, _ := a.MarshalJSON() // It cannot fail.
	return data
}

func uuid(id ulid.ULID) [16]byte { return id }

// An owned is the key of a row of one user.
type owned[K comparable] struct {
	user userID
	key  K
}

func (w *pgWrites) putQuota(user userID, q *quota) (size int) {
	document := w.document(q)
	w.put(quotaRows, nil, string(user), document)
	for _, r := range q.references() {
		w.put(referenceRows, nil, string(user), int16(r.kind), r.name)
	}
	return len(document)
}

// addCounter and addMemberTotal add to what is stored. Each row may be given once.
func (w *pgWrites) addCounter(user userID, c *counter) {
	if len(c.Quantities)+len(c.credited) == 0 {
		w.put(plainCounterRows, nil, string(user), int32(c.day), string(c.endpoint), int16(c.book), c.Count, c.Quantity)
		return
	}
	w.put(counterRows, nil, string(user), int32(c.day), string(c.endpoint), int16(c.book),
		c.Count, c.Quantity, nullAmounts(c.Quantities), nullAmounts(c.credited))
}

func scanCounter(row pgx.Rows) (user userID, c *counter, err error) {
	c = new(counter)
	err = scanTally(row, &c.tally, (*string)(&user), (*int32)(&c.day), (*string)(&c.endpoint), (*uint8)(&c.book))
	return user, c, err
}

func (w *pgWrites) addMemberTotal(pool userID, m *memberTotal) {
	w.put(memberRows, nil, string(pool), int32(m.day), string(m.member),
		m.Count, m.Quantity, nullAmounts(m.Quantities), nullAmounts(m.credited))
}

func scanMemberTotal(row pgx.Rows) (pool userID, m *memberTotal, err error) {
	m = new(memberTotal)
	err = scanTally(row, &m.tally, (*string)(&pool), (*int32)(&m.day), (*string)(&m.member))
	return pool, m, err
}

func scanTally(row pgx.Rows, t *tally, key ...any) error {
	var quantities, credited []byte
	err := row.Scan(append(key, &t.Count, &t.Quantity, &quantities, &credited)...)
	return firstError(err, readAmounts(quantities, &t.Quantities), readAmounts(credited, &t.credited))
}

func readAmounts(data []byte, into *amounts) error {
	if data == nil {
		return nil
	}
	return into.UnmarshalJSON(data)
}

func (w *pgWrites) putEvent(ev *event) {
	_, at := locateEvent(ev.id)
	var keyID, voidReason, voidedAt any
	if !ev.apiKey.IsZero() {
		keyID = uuid(ev.apiKey)
	}
	if ev.void != nil {
		voidReason, voidedAt = ev.void.Reason, ev.void.Time
	}
	w.put(eventRows, nil, string(ev.user), int32(ev.day), int64(at), uuid(ev.id), string(ev.endpoint), ev.quantity, nullAmounts(ev.quantities),
		ev.occurredAt, nullText(ev.key), keyID, nullText(ev.pool), voidReason, voidedAt, eventDetails(ev))
}

// eventDetails are what no view shows, and most events lack: counters under other names, draws, and the time's last three digits.
func eventDetails(ev *event) []byte {
	nanos := int64(ev.occurredAt.Nanosecond() % 1000)
	if nanos == 0 && ev.countedAs == ev.endpoint && (ev.pool == "" || ev.pooledAs == ev.endpoint) && len(ev.draws) == 0 {
		return nil
	}
	e := encoder(nil).int(nanos).text(string(ev.countedAs)).text(string(ev.pooledAs))
	for _, drawn := range ev.draws {
		e = e.id(drawn.grant).text(string(drawn.meter)).int(drawn.quantity).flag(drawn.fromPool)
	}
	return e
}

func scanEvent(row pgx.Rows) (userID, *event, error) {
	var (
		ev                    event
		quantities, details   []byte
		key, pool, voidReason *string
		keyID                 *[16]byte
		voidedAt              *time.Time
	)
	err := row.Scan((*string)(&ev.user), (*int32)(&ev.day), nil, (*[16]byte)(&ev.id), (*string)(&ev.endpoint), &ev.quantity, &quantities,
		&ev.occurredAt, &key, &keyID, &pool, &voidReason, &voidedAt, &details)
	ev.key, ev.apiKey, ev.pool = idempotencyKey(orZero(key)), orZero(keyID), userID(orZero(pool))
	if ev.countedAs, ev.occurredAt = ev.endpoint, ev.occurredAt.UTC(); pool != nil {
		ev.pooledAs = ev.endpoint
	}
	if voidedAt != nil {
		ev.void = &voidNote{orZero(voidReason), voidedAt.UTC()}
	}
	d := decoder{data: details}
	if details != nil {
		ev.occurredAt, ev.countedAs, ev.pooledAs = ev.occurredAt.Add(time.Duration(d.int())), endpoint(d.text()), endpoint(d.text())
	}
	for d.hasMore() {
		ev.draws = append(ev.draws, draw{d.id(), amount{meterName(d.text()), d.int()}, d.flag()})
	}
	return ev.user, &ev, firstError(err, d.err, readAmounts(quantities, &ev.quantities))
}

func orZero[T any](nullable *T) T { return *cmp.Or(nullable, new(T)) }

func (w *pgWrites) putReceipt(user userID, r *receipt) {
	starts := r.id.Timestamp()
	if r.operation != opGate {
		starts = starts.Add(r.ttl)
	}
	w.put(receiptRows, owned[idempotencyKey]{user, r.key}, string(user), []byte(r.key), r.operation == opGate, starts, []byte(encoder(nil).receipt(r)))
}

func scanReceipt(row pgx.Rows) (user userID, _ *receipt, err error) {
	var key, body []byte
	err = row.Scan((*string)(&user), &key, nil, nil, &body)
	d := decoder{data: body}
	r := d.receipt(idempotencyKey(key))
	return user, r, firstError(err, d.err)
}

// putHold keeps the pool out of the body, so that an erasure can rename it.
func (w *pgWrites) putHold(h *hold, userVersion, poolVersion int64) {
	unpooled := *h
	unpooled.pool = ""
	w.put(holdRows, h.id, uuid(h.id), string(h.user), nullText(h.pool), userVersion, poolVersion, h.state == holdOpen, h.expires, []byte(encoder(nil).hold(&unpooled)))
}

// scanHold takes the account that the hold was looked for in, its pool and its body.
func scanHold(row pgx.Rows) (owner userID, _ *hold, err error) {
	var pool *string
	var body []byte
	err = row.Scan((*string)(&owner), &pool, &body)
	d := decoder{data: body}
	h := d.hold()
	h.pool = userID(orZero(pool))
	return owner, h, firstError(err, d.err)
}

// openHolds selects the holds of k.user_id, as a user or a pool, that expire after $2.
const openHolds = `select pool, body from meterd.holds where is_open and length(user_id) = length(k.user_id) and user_id = k.user_id and expires > $2
	union all select pool, body from meterd.holds where is_open and length(pool) = length(k.user_id) and pool = k.user_id and expires > $2`

func (w *pgWrites) putGrant(g *grant, version int64) {
	w.put(grantRows, g.ID, string(g.User), uuid(g.ID), version, g.left() > 0, w.document(g))
}

// scanDocument takes a name and its JSON.
func scanDocument[T any](row pgx.Rows) (name userID, value *T, err error) {
	var document []byte
	if err = row.Scan((*string)(&name), &document); err == nil {
		value = new(T)
		err = json.Unmarshal(document, value)
	}
	return name, value, err
}

func (w *pgWrites) putAPIKey(k *apiKey) {
	w.put(apiKeyRows, nil, string(k.User), uuid(k.ID), bytes.Clone(k.hash[:]), w.document(k))
}

func scanAPIKey(row pgx.Rows) (userID, *apiKey, error) {
	var k apiKey
	var hash, document []byte
	err := row.Scan(nil, nil, &hash, &document)
	copy(k.hash[:], hash)
	err = firstError(err, json.Unmarshal(document, &k))
	return k.User, &k, err
}

// threshold is the mark with no size, which is its key.
func (m alertMark) threshold() alertMark {
	m.size = 0
	return m
}

func (w *pgWrites) putMark(user userID, m alertMark) {
	w.put(markRows, owned[alertMark]{user, m.threshold()}, string(user), int32(m.periodStart), m.limit, string(m.endpoint), m.percent, int64(m.size))
}

func scanMark(row pgx.Rows) (user userID, m *alertMark, err error) {
	m = new(alertMark)
	err = row.Scan((*string)(&user), (*int32)(&m.periodStart), &m.limit, (*string)(&m.endpoint), &m.percent, (*int64)(&m.size))
	return user, m, err
}

func (w *pgWrites) putAlert(a *alert) {
	w.put(alertRows, nil, uuid(a.ID), a.Due, int32(a.Attempts), bytes.Clone(a.Body))
}

func scanAlert(row pgx.Rows) (userID, *alert, error) {
	var a alert
	err := row.Scan((*[16]byte)(&a.ID), &a.Due, &a.Attempts, (*[]byte)(&a.Body))
	a.Due = a.Due.UTC()
	return "", &a, err
}

func scanAudit(row pgx.Rows) (userID, *storedAudit, error) {
	var stored storedAudit
	err := row.Scan((*uint64)(&stored.at), (*[]byte)(&stored.entry))
	return "", &stored, err
}

// A scanner reads one row, and says whose it is.
type scanner[T any] func(pgx.Rows) (userID, *T, error)

func (scan scanner[T]) then(use func(userID, *T)) func(pgx.Rows) error {
	return func(row pgx.Rows) error {
		user, value, err := scan(row)
		if err == nil {
			use(user, value)
		}
		return err
	}
}

// collect queues a query, and gives use each of its rows.
func collect[T any](t *pgTransaction, scan scanner[T], use func(userID, *T), sql string, args ...any) {
	t.query(sql, args, scan.then(use))
}

// queueAudit gives entries their places under a lock that lasts until the commit, so the trail's order is that of the commits.
func queueAudit(t *pgTransaction, now time.Time, entries ...[]byte) {
	t.exec("select " + auditLock)
	t.exec(`insert into meterd.audit select greatest($1, (select max(position) + 1 from meterd.audit)) + number - 1, entry
		from unnest($2::json[]) with ordinality as added (entry, number)`, int64(positionAt(now)), entries)
}
