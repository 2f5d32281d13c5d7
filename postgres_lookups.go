//go:build postgres

package main

import (
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/oklog/ulid/v2"
)

// pgLookups are the rows that a group has fetched or written, and those that it is to fetch next.
type pgLookups struct {
	misses int // by the call that is being decided

	counters rowLookup[counterName, counterName]
	receipts rowLookup[idempotencyKey, receipt]
	marks    rowLookup[alertMark, alertMark]
	holds    rowLookup[ulid.ULID, hold]
	events   rowLookup[ulid.ULID, event]
	grants   rowLookup[ulid.ULID, grant]
	apiKeys  rowLookup[ulid.ULID, apiKey]

	wantedSums map[owned[span]][]storedSum
	wantedDays map[owned[day]]bool
}

type rowLookup[K comparable, V any] struct {
	known  map[owned[K]]*V // nil for a row that does not exist
	wanted map[owned[K]]bool
}

func (l *rowLookup[K, V]) want(user userID, key K) {
	l.wanted = with(l.wanted, owned[K]{user, key}, true)
}

func (l *rowLookup[K, V]) set(user userID, key K, value *V) {
	l.known = with(l.known, owned[K]{user, key}, value)
}

func (l *rowLookup[K, V]) get(a *pgAccount, key K) *V {
	value, isKnown := l.known[owned[K]{a.id, key}]
	if !isKnown && !a.isNew { // All of a new account's rows are the group's own.
		a.group.misses++
		l.want(a.id, key)
	}
	return value
}

// fetch queues a query for the wanted rows. Its first argument is their users, and arrays gives the others.
func (l *rowLookup[K, V]) fetch(t *pgTransaction, sql string, scan scanner[V], keyOf func(*V) K, arrays func([]K) []any) {
	if len(l.wanted) == 0 {
		return
	}
	users, keys := make([]string, 0, len(l.wanted)), make([]K, 0, len(l.wanted))
	for wanted := range l.wanted {
		users, keys = append(users, string(wanted.user)), append(keys, wanted.key)
		l.set(wanted.user, wanted.key, nil)
	}
	l.wanted = nil
	t.query(sql, append([]any{users}, arrays(keys)...), scan.then(func(user userID, value *V) { l.set(user, keyOf(value), value) }))
}

// forEachKey runs a query once for each row k of some arrays. The offset keeps the planner from joining in any other way.
func forEachKey(arrays, names, query string) string {
	return "select found.* from unnest(" + arrays + ") as k (" + names + "), lateral (" + query + " offset 0) as found"
}

var (
	findCounters = forEachKey("$1::text[], $2::integer[], $3::text[], $4::smallint[]", "user_id, day, endpoint, book",
		`select k.* from meterd.counters where (user_id, day, endpoint, book) = (k.user_id, k.day, k.endpoint, k.book)`)
	findReceipts = forEachKey("$1::text[], $2::bytea[]", "user_id, key",
		`select `+receiptRows.columns+` from meterd.receipts where (user_id, key) = (k.user_id, k.key)`)
	findMarks = forEachKey("$1::text[], $2::integer[], $3::text[], $4::text[], $5::bigint[]", "user_id, period_start, policy, endpoint, percent",
		`select `+markRows.columns+` from meterd.alert_marks
		where (user_id, period_start, policy, endpoint, percent) = (k.user_id, k.period_start, k.policy, k.endpoint, k.percent)`)
	findEvents = forEachKey("$1::text[], $2::integer[], $3::bigint[]", "user_id, day, position",
		`select `+eventRows.columns+` from meterd.events where (user_id, day, position) = (k.user_id, k.day, k.position)`)

	// A row that is found by its id is known under its own user, so it stays missing for any other.
	findHolds   = forEachKey("$1::text[], $2::uuid[]", "user_id, id", `select user_id, pool, body from meterd.holds where id = k.id`) + " where found.user_id = k.user_id"
	findGrants  = forEachKey("$1::text[], $2::uuid[]", "user_id, id", `select user_id, document from meterd.grants where (user_id, id) = (k.user_id, k.id)`)
	findAPIKeys = forEachKey("$1::text[], $2::uuid[]", "user_id, id", `select `+apiKeyRows.columns+` from meterd.api_keys where (user_id, id) = (k.user_id, k.id)`)

	findSpans = forEachKey("$1::text[], $2::integer[], $3::integer[]", "user_id, first, last",
		`select user_id, day, endpoint, k.first, k.last, count, quantity, quantities, credited from meterd.counters where user_id = k.user_id and day between k.first and k.last`)
	countDays = forEachKey("$1::text[], $2::integer[]", "user_id, day", `select k.*, (select count(*) from meterd.counters where (user_id, day) = (k.user_id, k.day)),
		coalesce((select position from meterd.events where (user_id, day) = (k.user_id, k.day) order by position desc limit 1), 0)`)
	nameDays = forEachKey("$1::text[], $2::integer[]", "user_id, day",
		`select k.*, endpoint, book from meterd.counters where (user_id, day) = (k.user_id, k.day) limit `+strconv.Itoa(maxStoredNames))
	findOpenHolds    = forEachKey("$1::text[]", "user_id", `select k.user_id, * from (`+openHolds+`) as open`)
	findChangedHolds = forEachKey("$1::text[], $2::bigint[]", "user_id, version",
		`select k.user_id, pool, body from meterd.holds where user_id = k.user_id and user_version > k.version
		union all select k.user_id, pool, body from meterd.holds where pool = k.user_id and pool_version > k.version`)
	findChangedGrants = forEachKey("$1::text[], $2::bigint[]", "user_id, version",
		`select user_id, document from meterd.grants where user_id = k.user_id and case k.version when 0 then has_rest else version > k.version end`)
)

func scanCounterName(row pgx.Rows) (user userID, name *counterName, err error) {
	name = new(counterName)
	err = row.Scan((*string)(&user), (*int32)(&name.day), (*string)(&name.endpoint), (*uint8)(&name.book))
	return user, name, err
}

// fetch queues queries for all that was missed.
func (g *pgGroup) fetch() {
	t, ids := g.pgTransaction, func(keys []ulid.ULID) []any { return []any{column(keys, uuid)} }
	g.counters.fetch(t, findCounters, scanCounterName, func(name *counterName) counterName { return *name }, func(keys []counterName) []any {
		return []any{
			column(keys, func(k counterName) int32 { return int32(k.day) }), column(keys, func(k counterName) string { return string(k.endpoint) }),
			column(keys, func(k counterName) int16 { return int16(k.book) }),
		}
	})
	g.receipts.fetch(t, findReceipts, scanReceipt, func(r *receipt) idempotencyKey { return r.key }, func(keys []idempotencyKey) []any {
		return []any{column(keys, func(k idempotencyKey) []byte { return []byte(k) })}
	})
	g.marks.fetch(t, findMarks, scanMark, func(m *alertMark) alertMark { return m.threshold() }, func(keys []alertMark) []any {
		return []any{
			column(keys, func(k alertMark) int32 { return int32(k.periodStart) }), column(keys, func(k alertMark) string { return k.limit }),
			column(keys, func(k alertMark) string { return string(k.endpoint) }), column(keys, func(k alertMark) int64 { return k.percent }),
		}
	})
	g.events.fetch(t, findEvents, scanEvent, func(ev *event) ulid.ULID { return ev.id }, func(keys []ulid.ULID) []any {
		days, places := make([]int32, len(keys)), make([]int64, len(keys))
		for i, id := range keys {
			d, at := locateEvent(id)
			days[i], places[i] = int32(d), int64(at)
		}
		return []any{days, places}
	})
	g.holds.fetch(t, findHolds, scanHold, func(h *hold) ulid.ULID { return h.id }, ids)
	g.grants.fetch(t, findGrants, scanDocument[grant], func(found *grant) ulid.ULID { return found.ID }, ids)
	g.apiKeys.fetch(t, findAPIKeys, scanAPIKey, func(k *apiKey) ulid.ULID { return k.ID }, ids)
	g.fetchSums()
	g.fetchDays()
	g.fetchStale()
}

func (g *pgGroup) wantSum(user userID, key sumKey) {
	g.misses++
	if days := (owned[span]{user, key.days}); !slices.ContainsFunc(g.wantedSums[days], func(sum storedSum) bool { return sum.sumKey == key }) {
		g.wantedSums = with(g.wantedSums, days, append(g.wantedSums[days], storedSum{key, new(tally)}))
	}
}

// fetchSums reads a span's counters once for all its endpoints. Their case is for Go to fold.
func (g *pgGroup) fetchSums() {
	wanted := g.wantedSums
	if g.wantedSums = nil; wanted == nil {
		return
	}
	var users []string
	var from, to []int32
	for days, sums := range wanted {
		users, from, to = append(users, string(days.user)), append(from, int32(days.key.from)), append(to, int32(days.key.to))
		a := g.accounts[days.user]
		a.sums, a.isDirty = append(a.sums, sums...), true
	}
	g.query(findSpans, []any{users, from, to}, func(row pgx.Rows) error {
		var days owned[span]
		var c counter
		err := scanTally(row, &c.tally, (*string)(&days.user), nil, (*string)(&c.endpoint), (*int32)(&days.key.from), (*int32)(&days.key.to))
		for _, sum := range wanted[days] {
			if sum.endpoint.includes(c.endpoint) {
				sum.add(&c.tally)
			}
		}
		return err
	})
}

func (g *pgGroup) wantDay(user userID, d day) {
	g.misses++
	g.wantedDays = with(g.wantedDays, owned[day]{user, d}, true)
}

func (g *pgGroup) fetchDays() {
	wanted := slices.Collect(maps.Keys(g.wantedDays))
	if g.wantedDays = nil; wanted == nil {
		return
	}
	days := []any{column(wanted, func(k owned[day]) string { return string(k.user) }), column(wanted, func(k owned[day]) int32 { return int32(k.key) })}
	g.query(countDays, days, func(row pgx.Rows) error {
		var user userID
		var counted storedDayCount
		err := row.Scan((*string)(&user), (*int32)(&counted.day), &counted.counters, (*uint64)(&counted.newest))
		if err == nil {
			g.accounts[user].days = append(g.accounts[user].days, counted)
		}
		return err
	})
	collect(g.pgTransaction, scanCounterName, func(user userID, name *counterName) { g.accounts[user].day(name.day).noteName(*name) }, nameDays, days...)
}

// accountVersions are accounts, each with the version that the cache has of something.
type accountVersions struct {
	users    []string
	versions []int64
}

func (v *accountVersions) add(user userID, version int64) {
	v.users, v.versions = append(v.users, string(user)), append(v.versions, version)
}

// fetchStale brings cached accounts up to date. Of holds and grants it fetches only those that have changed.
func (g *pgGroup) fetchStale() {
	var quotas, openHolds, changedHolds, grants accountVersions
	for user, a := range g.accounts {
		if !a.isStale {
			continue
		}
		if a.quotaOf != a.quotaAt {
			quotas.add(user, 0)
			a.storedQuota, a.quotaBytes = noQuota, 0
		}
		if a.holdsOf == 0 && a.holdsAt != 0 {
			openHolds.add(user, 0)
			a.holdsFrom = g.now
		} else if a.holdsOf != a.holdsAt {
			changedHolds.add(user, a.holdsOf)
		}
		if a.grantsOf != a.grantsAt {
			grants.add(user, a.grantsOf)
		}
		a.quotaOf, a.holdsOf, a.grantsOf, a.isStale = a.quotaAt, a.holdsAt, a.grantsAt, false
	}
	if quotas.users != nil {
		g.query(`select user_id, document from meterd.quotas where user_id = any($1)`, []any{quotas.users}, func(row pgx.Rows) error {
			user, q, err := scanDocument[quota](row)
			if err == nil {
				g.accounts[user].storedQuota, g.accounts[user].quotaBytes = q, len(row.RawValues()[1])
			}
			return err
		})
	}
	keepHold := func(owner userID, h *hold) {
		if h.state == holdOpen {
			g.accounts[owner].holds.add(h)
		} else {
			g.accounts[owner].holds.remove(h)
		}
	}
	if openHolds.users != nil {
		collect(g.pgTransaction, scanHold, keepHold, findOpenHolds, openHolds.users, g.now)
	}
	if changedHolds.users != nil {
		collect(g.pgTransaction, scanHold, keepHold, findChangedHolds, changedHolds.users, changedHolds.versions)
	}
	if grants.users != nil {
		collect(g.pgTransaction, scanDocument[grant], func(user userID, changed *grant) {
			g.accounts[user].spendable = withGrant(g.accounts[user].spendable, changed, g.now)
		}, findChangedGrants, grants.users, grants.versions)
	}
}
