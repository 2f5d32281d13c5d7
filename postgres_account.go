//go:build postgres

package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/oklog/ulid/v2"
)

// A pgAccount is an account whose row a group has locked.
type pgAccount struct {
	accountState
	*keptAccount
	group    *pgGroup
	id       userID
	row      pgtype.TID // It cannot move while it is locked.
	rowEpoch int64
	now      time.Time // of the call that is being decided

	isNew       bool // The group made its row.
	isBlank     bool // It is new, and has no counters yet.
	isStale     bool // Its quota, holds or grants are yet to be fetched.
	isDirty     bool
	hasNewQuota bool
}

// refresh starts from what the cache had, or nil. Each day it starts anew, which drops the grants that nothing can draw on any more.
func (a *pgAccount) refresh(kept *keptAccount, serverStart time.Time) {
	g := a.group
	if a.now = g.now; a.isAhead(g.now, g.ledger.instance) {
		a.now = a.changed
	}
	if kept == nil || kept.epoch != a.rowEpoch || !kept.serverStart.Equal(serverStart) || kept.loadedOn != utcDay(a.now) {
		kept = &keptAccount{epoch: a.rowEpoch, serverStart: serverStart, loadedOn: utcDay(a.now), storedQuota: noQuota}
	}
	if a.now.Before(kept.holdsFrom) { // The clock has gone back, which revives holds.
		kept.holds, kept.holdsOf, kept.holdsFrom = holdSet{}, 0, time.Time{}
	}
	a.keptAccount = kept
	a.isStale = a.quotaOf != a.quotaAt || a.holdsOf != a.holdsAt || a.grantsOf != a.grantsAt
}

func (a *pgAccount) user() userID        { return a.id }
func (a *pgAccount) quota() *quota       { return a.storedQuota }
func (a *pgAccount) liveHolds() *holdSet { return &a.holds }
func (a *pgAccount) grants() []*grant    { return a.spendable }
func (a *pgAccount) windows() []window   { return a.open }

func (a *pgAccount) used(days span, name endpoint) *tally {
	key := sumKey{days, name}
	sum := a.sum(key)
	if sum == nil && a.isBlank {
		sum = new(tally)
		a.sums = append(a.sums, storedSum{key, sum})
	} else if sum == nil {
		a.group.wantSum(a.id, key)
	}
	return cmp.Or(sum, noUsage)
}

// day returns a count that lasts until the next one is asked for.
func (a *pgAccount) day(d day) *storedDayCount {
	if counted := recall(a.days, func(counted *storedDayCount) bool { return counted.day == d }); counted != nil {
		return counted
	} else if !a.isBlank {
		a.group.wantDay(a.id, d)
		return new(storedDayCount)
	}
	a.days = append(a.days, storedDayCount{day: d})
	return &a.days[len(a.days)-1]
}

func (a *pgAccount) hasCounter(name counterName) (has bool, counters int) {
	counted, fingerprint := a.day(name.day), name.fingerprint()
	if has = slices.Contains(counted.names, fingerprint); has || len(counted.names) == counted.counters {
		return has, counted.counters
	}
	if has = a.counters[fingerprint] == name.day || a.group.counters.get(a, name) != nil; has {
		a.counters = with(a.counters, fingerprint, name.day)
	}
	return has, counted.counters
}

func (a *pgAccount) alerted(mark alertMark) bool {
	if recall(a.marks, func(raised *alertMark) bool { return *raised == mark }) != nil {
		return true
	}
	stored := a.group.marks.get(a, mark.threshold())
	if stored == nil || *stored != mark {
		return false
	}
	a.marks = append(a.marks, mark)
	return true
}

func (a *pgAccount) receipt(key idempotencyKey) *receipt { return a.group.receipts.get(a, key) }
func (a *pgAccount) hold(id ulid.ULID) *hold             { return a.group.holds.get(a, id) }
func (a *pgAccount) event(id ulid.ULID) *event           { return a.group.events.get(a, id) }
func (a *pgAccount) grant(id ulid.ULID) *grant           { return a.group.grants.get(a, id) }
func (a *pgAccount) apiKey(id ulid.ULID) *apiKey         { return a.group.apiKeys.get(a, id) }

func (a *pgAccount) newEventID(d day) ulid.ULID {
	return eventID(a.group.ledger.positions.next(d, a.now, a.day(d).newest), d, a.id)
}

// prepare looks up all that apply needs.
func (a *pgAccount) prepare(c *changes) {
	for i := range c.events {
		a.hasCounter(c.events[i].counterOf(a.id).counterName)
	}
}

// apply changes the account in memory, and notes the rows to write. It reports whether there was any change.
func (a *pgAccount) apply(c *changes) bool {
	g := a.group
	for i := range c.events {
		a.applyEvent(&c.events[i])
	}
	if c.voided != nil {
		a.applyVoid(c.voided)
	}
	for i := range c.receipts {
		g.receipts.set(a.id, c.receipts[i].key, &c.receipts[i])
		g.writes.putReceipt(a.id, &c.receipts[i])
	}
	for i := range c.alerts {
		a.applyAlert(&c.alerts[i])
	}
	if c.windows != nil {
		a.open = c.windows
	}
	for _, changed := range c.grants {
		a.spendable, a.grantsOf = withGrant(a.spendable, changed, a.now), a.nextVersion(&a.grantsAt)
		g.grants.set(a.id, changed.ID, changed)
		g.writes.putGrant(changed, a.grantsAt)
	}
	if c.oldHold != nil || c.newHold != nil {
		a.applyHold(c.oldHold, c.newHold)
	}
	a.applyAdmin(c)
	a.isBlank = a.isBlank && len(c.events) == 0
	return len(c.events)+len(c.receipts)+len(c.alerts)+len(c.grants) > 0 || c.windows != nil || c.voided != nil || c.oldHold != nil || c.newHold != nil ||
		c.quota != nil || c.addedKey != nil || c.revokedKey != nil || c.audit != nil || c.erasure != nil
}

func (a *pgAccount) nextVersion(of *int64) int64 {
	a.version++
	*of = a.version
	return a.version
}

// count adds an event, times a factor, to its counter and to every sum that includes it.
func (a *pgAccount) count(ev *event, factor int64) {
	g, added := a.group, ev.counterOf(a.id)
	for _, sum := range a.sums {
		if sum.covers(added.day, added.endpoint) {
			sum.addTimes(&added.tally, factor)
		}
	}
	addPending(&g.addedToCounters, owned[counterName]{a.id, added.counterName}, &added.tally, factor)
	if ev.user != a.id {
		addPending(&g.addedByMembers, owned[memberDay]{a.id, memberDay{ev.day, ev.user}}, &added.tally, factor)
	}
}

func addPending[K comparable](pending *map[K]*tally, key K, added *tally, factor int64) {
	if (*pending)[key] == nil {
		*pending = with(*pending, key, new(tally))
	}
	(*pending)[key].addTimes(added, factor)
}

func (a *pgAccount) applyEvent(ev *event) {
	name := ev.counterOf(a.id).counterName
	has, _ := a.hasCounter(name)
	counted := a.day(ev.day)
	if !has {
		counted.counters++
		counted.noteName(name)
		a.group.counters.set(a.id, name, &name)
	}
	if a.count(ev, 1); ev.user == a.id {
		_, at := locateEvent(ev.id)
		counted.newest = max(counted.newest, at)
		a.group.writes.putEvent(ev)
	}
}

func (a *pgAccount) applyVoid(ev *event) {
	if a.count(ev, -1); ev.user == a.id {
		_, at := locateEvent(ev.id)
		a.group.events.set(a.id, ev.id, ev)
		a.group.exec(`update meterd.events set void_reason = $4, voided_at = $5 where user_id = $1 and day = $2 and position = $3`,
			string(a.id), int32(ev.day), int64(at), ev.void.Reason, ev.void.Time)
	}
}

func (a *pgAccount) applyAlert(raised *raisedAlert) {
	g, threshold := a.group, raised.mark.threshold()
	a.marks = append(slices.DeleteFunc(a.marks, func(old alertMark) bool { return old.threshold() == threshold }), raised.mark)
	g.marks.set(a.id, threshold, &raised.mark)
	g.writes.putMark(a.id, raised.mark)
	g.writes.putAlert(&alert{ID: raised.id, Due: raised.message.Timestamp, Body: g.writes.document(&raised.message)})
}

func (a *pgAccount) applyHold(old, next *hold) {
	if old != nil && a.holds.has(old) {
		if a.holds.remove(old); next == nil || !next.expires.Equal(old.expires) {
			// The changed row would not tell other instances which hold to drop, so they must load all anew.
			a.rowEpoch = rand.Int64()
			a.epoch = a.rowEpoch
		}
	}
	if a.holdsOf = a.nextVersion(&a.holdsAt); next != nil && next.state == holdOpen {
		kept := *next
		kept.user = a.group.accounts[next.user].id // The request's own text would keep all of the request in memory.
		a.holds.add(&kept)
	}
}

func (a *pgAccount) applyAdmin(c *changes) {
	g, q := a.group, c.quota
	if c.erasure != nil {
		q = c.erasure.quota
		a.beginErasure(c.erasure)
	}
	if q != nil {
		if a.storedQuota, a.quotaOf, a.hasNewQuota = q, a.nextVersion(&a.quotaAt), true; q.isEmpty() {
			a.storedQuota = noQuota
		}
	}
	if c.addedKey != nil {
		g.writes.putAPIKey(c.addedKey)
	}
	if k := c.revokedKey; k != nil {
		g.apiKeys.set(a.id, k.ID, nil)
		g.exec(`delete from meterd.api_keys where id = $1`, uuid(k.ID))
	}
	if c.audit != nil {
		g.audit = append(g.audit, g.writes.document(c.audit))
	}
}
