package main

import (
	"cmp"
	"slices"
)

// prepare does the reads that apply needs, so that apply cannot fail. It changes nothing that the rules see.
func (a *lockedAccount) prepare(c *changes) {
	for i := range c.events {
		a.prepareCount(&c.events[i])
	}
	if c.voided != nil {
		a.prepareCount(c.voided)
	}
	if c.addedKey != nil {
		a.t.claimKey(c.addedKey.hash)
	}
	if c.audit != nil {
		at, err := a.t.ledger.positions.next(auditTrail, a.t.now, 0)
		a.t.fail(err)
		a.t.writes.putAudit(at, c.audit)
	}
}

func (a *lockedAccount) prepareCount(ev *event) {
	if a.counter(ev.counterOf(a.id).counterName); ev.user == a.id && ev.pool != "" {
		a.share(ev.pool, ev.day)
	}
}

// apply changes the account in memory, and adds the same changes to the transaction's writes.
func (a *lockedAccount) apply(c *changes) {
	w := &a.t.writes
	a.applyEvents(c.events, c.voided)
	for i := range c.receipts {
		a.applyReceipt(&c.receipts[i])
	}
	for i := range c.alerts {
		mark := c.alerts[i].mark
		a.marks = slices.DeleteFunc(a.marks, func(old alertMark) bool {
			old.size = mark.size
			return old == mark
		})
		w.putRaisedAlert(a.id, &c.alerts[i])
	}
	if c.windows != nil {
		a.t.ledger.windows.set(a.id, c.windows, a.t.now)
	}
	for _, g := range c.grants {
		a.applyGrant(g)
	}
	a.applyHolds(c.oldHold, c.newHold)
	if c.quota != nil {
		w.putQuota(a.id, a.storedQuota, c.quota)
		if a.storedQuota, a.terms, a.sums = c.quota, 0, nil; c.quota.isEmpty() {
			a.storedQuota = noQuota
		}
		a.recount()
	}
	if c.addedKey != nil {
		w.putAPIKey(c.addedKey)
	}
	if c.revokedKey != nil {
		w.deleteAPIKey(c.revokedKey)
	}
	if c.erasure != nil {
		a.beginErasure(c.erasure)
	}
}

func (a *lockedAccount) applyEvents(events []event, voided *event) {
	w, changed := &a.t.writes, a.t.changedCounters[:0]
	for i := range events {
		ev := &events[i]
		if changed = append(changed, a.count(ev, 1)); ev.user == a.id {
			d := a.cachedDay(ev.day)
			w.putEvent(&storedEvent{*ev, d.newest})
			_, d.newest = locateEvent(ev.id)
		}
	}
	if voided != nil {
		if changed = append(changed, a.count(voided, -1)); voided.user == a.id {
			w.putVoid(voided)
		}
	}
	// A batch may change a row many times, and only its last state is written.
	slices.SortFunc(changed, func(a, b counterName) int {
		return cmp.Or(cmp.Compare(a.day, b.day), cmp.Compare(a.endpoint, b.endpoint), cmp.Compare(a.book, b.book))
	})
	changed = slices.Compact(changed)
	for i, name := range changed {
		d := a.cachedDay(name.day)
		if w.putCounter(a.id, &counter{name, d.counter(name).tally()}); i == len(changed)-1 || changed[i+1].day != name.day {
			w.putDay(a.id, &d.storedDay)
		}
	}
	for i := range a.shares {
		if s := &a.shares[i]; s.isChanged {
			w.putMemberTotal(s.pool, &memberTotal{s.day, a.id, s.tally}, !s.isStored)
			s.isStored, s.isChanged = true, false
		}
	}
	clear(changed)
	a.t.changedCounters = changed
}

// count adds an event, or with a factor of -1 takes it out, wherever the account sums it.
func (a *lockedAccount) count(ev *event, factor int64) counterName {
	add := func(to *tally, more *tally) {
		a.listBytes -= to.listBytes()
		to.addTimes(more, factor)
		a.listBytes += to.listBytes()
	}
	change, d := ev.counterOf(a.id), a.cachedDay(ev.day)
	c := d.counter(change.counterName)
	if c == nil {
		c = a.addCounter(d, change.counterName, noUsage)
		d.counters++
	}
	counted := c.tally()
	a.listBytes -= c.listBytes()
	counted.addTimes(&change.tally, factor)
	c.setTally(&counted)
	a.listBytes += c.listBytes()
	if add(&d.tally, &change.tally); change.book == poolBook {
		d.pooled.add(total{factor, factor * ev.quantity})
	}
	for i := range a.sums {
		if a.sums[i].covers(ev.day, c.folded) {
			add(&a.sums[i].tally, &change.tally)
		}
	}
	if change.book == memberBook {
		s, pooled := a.share(ev.pool, ev.day), ev.counterOf(ev.pool)
		add(&s.tally, &pooled.tally)
		s.isChanged = true
	}
	return change.counterName
}

func (a *lockedAccount) applyReceipt(r *receipt) {
	week := receiptWeek(r)
	if former, found := a.t.foundIn[usersKey{a.id, r.key}]; found && former != week {
		a.t.writes.delete(receiptKey(former, a.id, r.key))
	}
	a.t.ledger.receipts.add(week, a.t.receiptName(a.id, r.key))
	a.t.writes.putReceipt(a.id, r)
}

func (a *lockedAccount) applyGrant(g *grant) {
	if _, wasSpendable := slices.BinarySearchFunc(a.spendable, g, compareGrants); wasSpendable && g.left() > 0 {
		a.t.writes.put(grantKey(g.ID), encodeDocument(g)) // A draw changes no index.
	} else {
		a.t.writes.putGrant(g)
	}
	a.spendable = withGrant(a.spendable, g, a.t.now)
}

// applyHolds leaves the writes to the hold's own user.
func (a *lockedAccount) applyHolds(old, next *hold) {
	if old != nil {
		if a.removeHold(old); old.user == a.id {
			a.t.writes.closeHold(old)
		}
	}
	if next != nil && next.user == a.id {
		a.t.writes.putHold(next)
	}
	if next != nil && next.state == holdOpen {
		a.addHold(next)
		a.listBytes += next.bytes()
	}
}
