//go:build postgres

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// A pgGroup is one transaction for many updates. A call that looks up something that has not been fetched is set
// aside. One round trip then writes what the others changed and fetches all that was missed, and the call runs again.
type pgGroup struct {
	*pgTransaction
	ledger   *postgresLedger
	settings *settings
	users    []userID
	accounts map[userID]*pgAccount
	now      time.Time

	pgLookups
	writes  pgWrites
	audit   [][]byte
	commits bool

	addedToCounters map[owned[counterName]]*tally
	addedByMembers  map[owned[memberDay]]*tally
}

type memberDay struct {
	day    day
	member userID
}

// lockAccounts locks the rows that exist and then makes the others, both in order. It
// lacks one that another instance has made meanwhile, since to lock that now could deadlock.
const lockAccounts = `with
	locked as (select ctid, user_id, epoch, state from meterd.accounts where user_id = any($1) order by user_id for update),
	made as (insert into meterd.accounts (user_id) select wanted from unnest($1::text[]) as wanted where wanted not in (select user_id from locked)
		on conflict do nothing returning ctid, user_id, epoch, state)
	table locked union all table made`

var errAccountJustMade = errors.New("another instance has just made an account")

// commitGroup sets each call's error, unless it returns one for all.
func (l *postgresLedger) commitGroup(ctx context.Context, calls []*queued[*pgUpdate]) (err error) {
	defer func() {
		// net/http would do this for a call on its own goroutine. The transaction has been rolled back by now.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v\n%s", cause, debug.Stack())
		}
	}()
	defer l.cache.claim(l.cache.usersOf(calls))()
	return l.db.transact(ctx, l.db.writers, callLimit, func(t *pgTransaction) error {
		g := &pgGroup{pgTransaction: t, ledger: l}
		if err := g.lock(calls); err != nil {
			return err
		}
		for pending := slices.Clone(calls); ; {
			if pending = slices.DeleteFunc(pending, g.try); len(pending) == 0 {
				return g.finish()
			}
			g.flush()
			if g.fetch(); g.send() != nil {
				return g.err
			}
		}
	})
}

func (g *pgGroup) lock(calls []*queued[*pgUpdate]) error {
	cache := &g.ledger.cache
	for _, c := range calls {
		g.foresee(&c.call.scope)
	}
	g.users = cache.usersOf(calls) // More pools may be known than when they were claimed.
	g.accounts = make(map[userID]*pgAccount, len(g.users))
	stamp := new(settingsStamp)
	g.begin(sharedSettingsLock, idleLimit, lockLimit)
	stamp.queue(g.pgTransaction)
	g.query(lockAccounts, []any{userColumn(g.users)}, g.scanAccount)
	g.fetch()
	var err error
	if g.settings, err = g.ledger.settingsAt(g.pgTransaction, stamp); err != nil {
		return err
	} else if len(g.accounts) < len(g.users) {
		return errAccountJustMade
	}
	g.now = g.ledger.clock()
	for user, a := range g.accounts {
		a.refresh(cache.take(user), stamp.serverStart)
	}
	return nil
}

func (g *pgGroup) scanAccount(row pgx.Rows) error {
	a := &pgAccount{group: g}
	var state []byte
	err := row.Scan(&a.row, (*string)(&a.id), &a.rowEpoch, &state)
	if a.isNew, a.isBlank = state == nil, state == nil; a.isNew {
		a.rowEpoch = rand.Int64()
	} else if err == nil {
		a.accountState, err = decodeState(state)
	}
	g.accounts[a.id] = a
	return err
}

// foresee asks for the rows that a scope's calls are likely to need.
func (g *pgGroup) foresee(s *scope) {
	for _, u := range s.calls {
		if u.key != "" {
			g.receipts.want(u.user, u.key)
		}
		if !u.holdID.IsZero() {
			g.holds.want(u.user, u.holdID)
		}
	}
}

var errBeingErased = &fault{code: codeOverloaded, detail: "the user is being erased; nothing was stored, so try again"}

// try reports whether the call is done, which it is not if it missed something.
func (g *pgGroup) try(c *queued[*pgUpdate]) (isDone bool) {
	u := c.call
	if u.erasures, c.err = nil, c.ctx.Err(); c.err != nil {
		return true
	}
	// Even a duplicate or a refusal commits. That waits for the standby, which may lack what the answer rests on.
	g.commits = g.commits || u.writes > 0
	for users := u.users; ; {
		accounts, isReady := g.accountsOf(users)
		if !isReady {
			return false
		}
		if slices.ContainsFunc(accounts, func(a *pgAccount) bool { return a.isErasing }) {
			c.err = errBeingErased
			return true
		}
		g.misses = 0
		at := g.timeOf(accounts)
		all, err := u.run(moment{at.now, g.settings}, accounts)
		for i := 0; err == nil && i < len(all); i++ {
			accounts[i].prepare(&all[i])
		}
		if g.misses > 0 {
			u.panicked = nil
			return false
		}
		more, needsMore := errors.AsType[moreUsers](err)
		if needsMore && !slices.ContainsFunc(more, func(user userID) bool { return g.accounts[user] == nil }) {
			users = sortedUsers(slices.Concat(users, more))
			continue
		}
		if c.err = err; err == nil {
			g.apply(u, accounts, all, at)
		}
		return true
	}
}

// accountsOf adds the users' pools, as far as they are locked.
func (g *pgGroup) accountsOf(users []userID) (accounts []*pgAccount, isReady bool) {
	for _, user := range users {
		a := g.accounts[user]
		if accounts = append(accounts, a); g.accounts[a.storedQuota.Parent] != nil {
			accounts = append(accounts, g.accounts[a.storedQuota.Parent])
		}
	}
	slices.SortFunc(accounts, func(a, b *pgAccount) int { return cmp.Compare(a.id, b.id) })
	accounts = slices.Compact(accounts)
	return accounts, !slices.ContainsFunc(accounts, func(a *pgAccount) bool { return a.isStale })
}

// A reading is a time, and the instance whose clock it is from.
type reading struct {
	now time.Time
	by  int64
}

// timeOf never lets an account's time run backwards from one instance to the next, which would open a window or a day again.
func (g *pgGroup) timeOf(accounts []*pgAccount) reading {
	at := reading{g.now, g.ledger.instance}
	for _, a := range accounts {
		if a.isAhead(g.now, g.ledger.instance) && a.changed.After(at.now) {
			at = reading{a.changed, a.changedBy}
		}
	}
	for _, a := range accounts {
		if a.now = at.now; len(a.holds.byExpiry) > 0 {
			a.holdsFrom = cmp.Or(a.holds.dropExpired(at.now), a.holdsFrom)
		}
	}
	return at
}

// run keeps a rule's panic for the goroutine of its own call.
func (u *pgUpdate) run(at moment, accounts []*pgAccount) (all []changes, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v\n%s", cause, debug.Stack())
			u.panicked = err
		}
	}()
	all, err = u.decide(at, column(accounts, func(a *pgAccount) account { return a }))
	if err == nil && len(all) != len(accounts) {
		return nil, errBadScope
	}
	return all, err
}

func (g *pgGroup) apply(u *pgUpdate, accounts []*pgAccount, all []changes, at reading) {
	for i, a := range accounts {
		if c := &all[i]; a.apply(c) {
			a.isDirty, a.changed, a.changedBy, g.commits = true, at.now, at.by, true
			if c.erasure != nil {
				u.erasures = append(u.erasures, c.erasure)
			}
		}
	}
	// A hold's row has the versions of both its accounts.
	for i, a := range accounts {
		if h := all[i].newHold; h != nil && h.user == a.id {
			g.holds.set(a.id, h.id, h)
			g.writes.putHold(h, a.holdsAt, cmp.Or(g.accounts[h.pool], a).holdsAt)
		}
	}
}

// flush queues the changes so far.
func (g *pgGroup) flush() {
	var replaced []string
	for _, user := range g.users {
		if a := g.accounts[user]; a.hasNewQuota {
			if replaced, a.hasNewQuota, a.quotaBytes = append(replaced, string(user)), false, 0; !a.storedQuota.isEmpty() {
				a.quotaBytes = g.writes.putQuota(user, a.storedQuota)
			}
		}
	}
	if replaced != nil {
		g.exec(`delete from meterd.quotas where user_id = any($1)`, replaced)
		g.exec(`delete from meterd.quota_references where user_id = any($1)`, replaced)
	}
	for name, added := range g.addedToCounters {
		g.writes.addCounter(name.user, &counter{name.key, *added})
	}
	for name, added := range g.addedByMembers {
		g.writes.addMemberTotal(name.user, &memberTotal{name.key.day, name.key.member, *added})
	}
	g.addedToCounters, g.addedByMembers = nil, nil
	g.writes.queue(g.pgTransaction)
}

func (g *pgGroup) finish() error {
	if g.commits && len(g.users) == 0 {
		return g.confirm()
	} else if g.commits {
		g.flush()
		g.queueAccounts()
		if g.audit != nil {
			queueAudit(g.pgTransaction, g.now, g.audit...)
		}
		if err := g.commit(); err != nil {
			return err
		}
	}
	for user, a := range g.accounts {
		if !a.isStale {
			g.ledger.cache.put(user, a.keptAccount)
		}
	}
	return nil
}

// queueAccounts stores the states. It takes back the rows that it made for users who came to have nothing.
func (g *pgGroup) queueAccounts() {
	var rows, unused []pgtype.TID
	var epochs []int64
	var states [][]byte
	for _, a := range g.accounts {
		if a.isDirty {
			rows, epochs, states = append(rows, a.row), append(epochs, a.rowEpoch), append(states, a.encode(utcDay(g.now)-1))
		} else if a.isNew {
			unused = append(unused, a.row)
		}
	}
	if rows != nil {
		g.exec(`update meterd.accounts set epoch = next.epoch, state = next.state
			from unnest($1::tid[], $2::bigint[], $3::bytea[]) as next (row, epoch, state) where ctid = next.row`, rows, epochs, states)
	}
	if unused != nil {
		g.exec(`delete from meterd.accounts where ctid = any($1)`, unused)
	}
}
