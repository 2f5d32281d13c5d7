package main

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"sync"
)

// A draft is an account with the changes that a call has decided on so far, so that the later
// events of a batch see the earlier ones. Dropping it undoes them.
type draft struct {
	conditions
	user    userID
	stored  standing
	account account // nil in a view, where a draft only decides
	terms   terms
	pool    *draft // nil unless the user is a member
	others  drafts
	changes *changes

	newCounters []counterName // those that the events are the first to count under
	spendable   []*grant      // once the changes have grants
	// These two keep a long batch from reading all its earlier events for each one. Most calls leave them nil.
	sums      map[sumKey]*partialSum
	receiptAt map[idempotencyKey]int
}

func (c *conditions) draftOf(s standing, changed *changes) draft {
	return draft{conditions: *c, user: s.user(), stored: s, terms: c.termsOf(s.quota()), changes: changed}
}

// drafts are all those of one update, sorted by user.
type drafts []draft

// of returns nil for a user whose account is not locked.
func (all drafts) of(user userID) *draft {
	if i := sort.Search(len(all), func(i int) bool { return all[i].user >= user }); i < len(all) && all[i].user == user {
		return &all[i]
	}
	return nil
}

// spareDrafts are reused because they are a good part of a call's garbage. Nothing that outlives a rule points to one.
var spareDrafts = sync.Pool{New: func() any { return new(drafts) }}

func (room *drafts) fill(c *conditions, accounts []account, changed []changes) drafts {
	all := slices.Grow((*room)[:0], len(accounts))[:len(accounts)]
	for i, a := range accounts {
		all[i] = c.draftOf(a, &changed[i])
		all[i].account, all[i].others = a, all
	}
	for i := range all {
		if parent := all[i].terms.quota.Parent; parent != "" {
			all[i].pool = all.of(parent)
		}
	}
	*room = all
	return all
}

func (room *drafts) release() {
	clear(*room)
	spareDrafts.Put(room)
}

// missingPools returns the parents of some users, who are sorted, that are not among the accounts.
func missingPools(users []userID, accounts []account) (missing moreUsers) {
	for _, a := range accounts {
		if len(users) == 0 || a.user() != users[0] {
			continue
		}
		users = users[1:]
		if parent := a.quota().Parent; parent != "" {
			if _, isLocked := slices.BinarySearchFunc(accounts, parent, func(a account, id userID) int { return cmp.Compare(a.user(), id) }); !isLocked {
				missing = append(missing, parent)
			}
		}
	}
	return missing
}

// other returns another user's draft, or nil for "".
func (d *draft) other(user userID) (*draft, error) {
	if found := d.others.of(user); found != nil || user == "" {
		return found, nil
	}
	return nil, moreUsers{user}
}

// and lists the accounts that a member's usage counts in: its own and, if there is one, its pool's.
func (d *draft) and(pool *draft) iter.Seq[*draft] {
	return func(yield func(*draft) bool) { _ = yield(d) && pool != nil && yield(pool) }
}

// A partialSum is the stored usage, and that of the first so many of a draft's events.
type partialSum struct {
	tally
	events int
}

func (d *draft) used(days span, name endpoint) *tally {
	key, events := sumKey{days, name}, d.changes.events
	if len(events) == 0 {
		return d.stored.used(days, name)
	}
	sum := d.sums[key]
	if sum == nil {
		sum = new(partialSum)
		if sum.add(d.stored.used(days, name)); len(events) > 8 {
			d.sums = with(d.sums, key, sum)
		}
	}
	for ; sum.events < len(events); sum.events++ {
		if c := events[sum.events].counterOf(d.user); key.covers(c.day, c.endpoint) {
			sum.add(&c.tally)
		}
	}
	return &sum.tally
}

// held sums a meter over the live holds, but for one that this call ends and those from the future.
func (d *draft) held(days span, name endpoint, meter meterName) int64 {
	key, holds := sumKey{span{days.from, min(days.to, d.today+1)}, name}, d.stored.liveHolds()
	held := holds.held(key, meter)
	if ended := d.changes.oldHold; ended != nil && key.covers(ended.day, ended.endpoint) && holds.has(ended) {
		held -= new(ended.tally()).of(meter)
	}
	return held
}

// counterFor returns the endpoint that usage is summed under. Once the day is full,
// a new endpoint goes under its limit's spelling, or else under (other).
func (d *draft) counterFor(name counterName) endpoint {
	has, counters := d.account.hasCounter(name)
	for i := 0; i < len(d.newCounters) && !has; i++ {
		if c := &d.newCounters[i]; c.day == name.day {
			has, counters = *c == name, counters+1
		}
	}
	switch {
	case has:
	case counters < maxDayEndpoints:
		d.newCounters = append(d.newCounters, name)
	default:
		return cmp.Or(d.terms.listed(name.endpoint), otherEndpoints)
	}
	return name.endpoint
}

func (d *draft) receipt(key idempotencyKey) *receipt {
	for i := len(d.receiptAt); i < len(d.changes.receipts); i++ {
		d.receiptAt = with(d.receiptAt, d.changes.receipts[i].key, i)
	}
	if i, drafted := d.receiptAt[key]; drafted {
		return &d.changes.receipts[i]
	}
	return d.account.receipt(key)
}

func (d *draft) alerted(mark alertMark) bool {
	return d.account.alerted(mark) || slices.ContainsFunc(d.changes.alerts, func(a raisedAlert) bool { return a.mark == mark })
}
