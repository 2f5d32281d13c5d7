//go:build postgres

package main

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
)

const (
	usersInPage = 250
	// A page fetches at most so many rows of one kind for a user. One who has more is worth a query alone.
	fewRows = 128
)

// A userPage is some users of a view. What one of them is asked for is fetched for all, in one round trip.
type userPage struct {
	view  *pgView
	users []string
	spans []span // those whose counters are worth fetching for all, the shortest first

	counters map[span]map[userID][]*counter
	holds    map[userID][]*hold
	grants   map[userID][]*grant
}

// A pgHistory is one user of a page.
type pgHistory struct {
	accountState
	page        *userPage
	id          userID
	storedQuota *quota
	holds       *holdSet
	spendable   []*grant
}

func (v *pgView) user(id userID, use func(history) error) error {
	return v.visitPage([]string{string(id)}, nil, use)
}

func (v *pgView) visitPage(users []string, spans []span, visit func(history) error) error {
	page := &userPage{view: v, users: users, spans: spans}
	var histories []history
	v.query(`select k.user_id, (select state from meterd.accounts where user_id = k.user_id), (select document from meterd.quotas where user_id = k.user_id)
		from unnest($1::text[]) as k (user_id)`, []any{users}, func(row pgx.Rows) error {
		h := &pgHistory{page: page, storedQuota: noQuota}
		var state, document []byte
		err := row.Scan((*string)(&h.id), &state, &document)
		if err == nil && state != nil {
			h.accountState, err = decodeState(state)
		}
		if err == nil && document != nil {
			h.storedQuota = new(quota)
			err = json.Unmarshal(document, h.storedQuota)
		}
		histories = append(histories, h)
		return err
	})
	if err := v.send(); err != nil {
		return err
	}
	return visitEach(v, histories, visit)
}

// eachPage lists the users that a query finds. It takes the user to start after, and may return each more than once.
func (v *pgView) eachPage(visit func(users []string) error, candidates string, args ...any) error {
	for after := ""; ; {
		var users []string
		v.scan(`select array(select user_id from (`+candidates+`) as found group by user_id`+inUserOrder+pageLimit+`)`, append([]any{after}, args...), &users)
		if err := v.send(); err != nil || len(users) == 0 {
			return err
		}
		if err := visit(users); err != nil || len(users) < usersInPage {
			return unlessEnough(err)
		}
		after = users[len(users)-1]
	}
}

var (
	pageLimit = " limit " + strconv.Itoa(usersInPage)
	// usersWithCounters reads the next users of each day from $2 to $3, so its cost does not depend on those with none.
	usersWithCounters = `select user_id from generate_series(
			greatest($2::integer, (select min(meterd.date_of(day)) from meterd.counters) - meterd.date_of(0)),
			least($3::integer, coalesce((select max(meterd.date_of(day)) from meterd.counters) - meterd.date_of(0), -1))) as days (number),
		lateral (select distinct length(user_id), user_id from meterd.counters
			where meterd.date_of(day) = meterd.date_of(number) and` + afterUser + inUserOrder + pageLimit + `) as counted`
	currentUsers = usersWithCounters + `
		union all (select user_id from meterd.quotas where` + afterUser + inUserOrder + pageLimit + `)
		union all (select user_id from meterd.holds where is_open and expires > $4 and` + afterUser + `group by length(user_id), user_id` + inUserOrder + pageLimit + `)
		union all (select user_id from (select pool as user_id from meterd.holds where is_open and expires > $4 and pool is not null) as pools
			where` + afterUser + `group by length(user_id), user_id` + inUserOrder + pageLimit + `)`
)

func (v *pgView) eachUser(days span, visit func(history) error) error {
	return v.eachPage(func(users []string) error { return v.visitPage(users, []span{days}, visit) }, usersWithCounters, int32(days.from), int32(days.to))
}

func (v *pgView) eachCurrentUser(today day, visit func(history) error) error {
	spans := []span{{today, today}, {today - 31, today + 31}} // The second holds any usual billing cycle.
	return v.eachPage(func(users []string) error { return v.visitPage(users, spans, visit) }, currentUsers, int32(today), int32(today), v.at.now)
}

func (v *pgView) userTotals(days span, visit func(userID, total) error) error {
	return v.eachPage(func(users []string) error {
		var totals []ownedRow[total]
		v.query(forEachKey("$1::text[]", "user_id", `select k.user_id, sum(count)::bigint, sum(quantity)::bigint from meterd.counters
			where user_id = k.user_id and day between $2 and $3 and book <> $4 having count(*) > 0`),
			[]any{users, int32(days.from), int32(days.to), int16(poolBook)}, func(row pgx.Rows) error {
				sum := ownedRow[total]{value: new(total)}
				err := row.Scan((*string)(&sum.user), &sum.value.Count, &sum.value.Quantity)
				totals = append(totals, sum)
				return err
			})
		if err := v.send(); err != nil {
			return err
		}
		return visitEach(v, totals, func(sum ownedRow[total]) error { return visit(sum.user, *sum.value) })
	}, usersWithCounters, int32(days.from), int32(days.to))
}

// listFew visits a user's rows of a query about k.user_id. It fetches the first few of every user into known, unless that is done.
func listFew[T any](h *pgHistory, users []string, known *map[userID][]*T, scan scanner[T], visit func(*T) error, sql string, args ...any) error {
	v := h.page.view
	if *known == nil {
		*known = map[userID][]*T{}
		collect(v.pgTransaction, scan, func(user userID, row *T) { (*known)[user] = append((*known)[user], row) },
			forEachKey("$1::text[]", "user_id", sql+" limit "+strconv.Itoa(fewRows)), append([]any{users}, args...)...)
		_ = v.send() // The list fails with the view.
	}
	if rows := (*known)[h.id]; len(rows) < fewRows {
		return unlessEnough(visitEach(v, rows, visit))
	}
	return stream(v, scan, ownerless(visit), forEachKey("$1::text[]", "user_id", sql), append([]any{[]string{string(h.id)}}, args...)...)
}

func (h *pgHistory) user() userID      { return h.id }
func (h *pgHistory) quota() *quota     { return h.storedQuota }
func (h *pgHistory) windows() []window { return h.open }

func (h *pgHistory) counters(days span, visit func(*counter) error) error {
	query := `select ` + counterRows.columns + ` from meterd.counters where user_id = k.user_id and day between $2 and $3 order by day, endpoint, book`
	p := h.page
	i := slices.IndexFunc(p.spans, func(s span) bool { return s.contains(days.from) && s.contains(days.to) })
	if i >= 0 {
		if known := p.counters[p.spans[i]]; known == nil || len(known[h.id]) < fewRows {
			defer func() { p.counters = with(p.counters, p.spans[i], known) }()
			return listFew(h, p.users, &known, scanCounter, func(c *counter) error {
				if !days.contains(c.day) {
					return nil
				}
				return visit(c)
			}, query, int32(p.spans[i].from), int32(p.spans[i].to))
		}
	}
	return listFew(h, []string{string(h.id)}, new(map[userID][]*counter), scanCounter, visit, query, int32(days.from), int32(days.to))
}

func (h *pgHistory) members(days span, visit func(*memberTotal) error) error {
	return stream(h.page.view, scanMemberTotal, ownerless(visit), `select `+memberRows.columns+` from meterd.member_totals where user_id = $1 and day between $2 and $3`,
		string(h.id), int32(days.from), int32(days.to))
}

// fail makes a lookup's error that of the view.
func (h *pgHistory) fail(err error) { h.page.view.err = cmp.Or(h.page.view.err, err) }

func (h *pgHistory) used(days span, name endpoint) *tally {
	key := sumKey{days, name}
	if sum := h.sum(key); sum != nil {
		return sum
	}
	sum := new(tally)
	h.fail(h.counters(days, func(c *counter) error {
		if name.includes(c.endpoint) {
			sum.add(&c.tally)
		}
		return nil
	}))
	h.sums = append(h.sums, storedSum{key, sum})
	return sum
}

func (h *pgHistory) liveHolds() *holdSet {
	if p := h.page; h.holds == nil {
		if h.holds = new(holdSet); h.holdsAt != 0 {
			h.fail(listFew(h, p.users, &p.holds, scanHold, func(open *hold) error {
				h.holds.add(open)
				return nil
			}, `select k.user_id, * from (`+openHolds+`) as open`, p.view.at.now))
		}
	}
	return h.holds
}

func (h *pgHistory) grants() []*grant {
	if p := h.page; h.spendable == nil && h.grantsAt != 0 {
		h.spendable = []*grant{}
		h.fail(listFew(h, p.users, &p.grants, scanDocument[grant], func(g *grant) error {
			h.spendable = withGrant(h.spendable, g, p.view.at.now)
			return nil
		}, `select user_id, document from meterd.grants where user_id = k.user_id and has_rest`))
	}
	return h.spendable
}
