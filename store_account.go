package main

import (
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
)

// A lockedAccount answers the rules' lookups from its cached account or the store.
//
// Whatever an update changes stays in the cached account, so what is not there has no
// write on its way to the disk, and can be read from the store without waiting.
type lockedAccount struct {
	*cachedAccount
	t *transaction
}

// refresh loads the account if it is new to the cache. It loads it again each day, which drops old days
// from memory, and when the clock returns to before an expiry, which revives a hold.
func (a *lockedAccount) refresh() error {
	s, now := a.t.ledger.store, a.t.now
	if today := utcDay(now); a.loadedOn != today || now.UnixMilli() < a.lastExpiry {
		if a.t.ledger.erasures.isClosed(a.id) {
			return errErasing
		}
		if err := s.await(a.ticket); err != nil {
			return err
		}
		a.accountData = accountData{loadedOn: today}
	}
	if a.storedQuota == nil {
		loaded, err := s.standing(a.id, (a.loadedOn - 1).midnightUTC())
		if err != nil {
			return err
		}
		a.storedStanding = loaded
		a.recount()
	}
	if a.holds != nil {
		a.dropExpiredHolds(now)
	}
	if len(a.spendable) > 0 && !a.spendable[0].isSpendable(now) {
		a.spendable = slices.DeleteFunc(slices.Clone(a.spendable), func(g *grant) bool { return !g.isSpendable(now) })
	}
	return nil
}

func (a *lockedAccount) user() userID      { return a.id }
func (a *lockedAccount) windows() []window { return a.t.ledger.windows.get(a.id) }

// day returns a pointer that lasts until another day is loaded.
func (a *lockedAccount) day(d day) *cachedDay {
	if cached := a.cachedDay(d); cached != nil {
		return cached
	}
	stored, err := a.t.ledger.store.day(a.id, d)
	if a.t.fail(err); err != nil {
		return new(cachedDay)
	}
	return a.addDay(stored)
}

// counter returns nil if the day has no such counter. The pointer lasts until another one is loaded.
func (a *lockedAccount) counter(name counterName) *cachedCounter {
	d := a.day(name.day)
	if cached := d.counter(name); cached != nil || d.isWhole() {
		return cached
	}
	stored, found, err := a.t.ledger.store.tally(counterKey(a.id, name))
	if a.t.fail(err); !found || err != nil {
		return nil
	}
	return a.addCounter(d, name, &stored)
}

func (a *lockedAccount) hasCounter(name counterName) (has bool, counters int) {
	return a.counter(name) != nil, int(a.day(name.day).counters)
}

func (a *lockedAccount) used(days span, name endpoint) *tally {
	if days.from == days.to && name == "" {
		return &a.day(days.from).tally
	}
	folded := foldedHash(name)
	for i := range a.sums {
		if sum := &a.sums[i]; sum.days == days && sum.folded == folded {
			return &sum.tally
		}
	}
	sum := cachedSum{days: days, folded: folded}
	var err error
	if name == "" {
		err = a.sumDays(&sum)
	} else {
		err = a.sumSpellings(&sum, name)
	}
	if a.t.fail(err); err != nil {
		return noUsage
	}
	a.sums = append(a.sums, sum)
	a.listBytes += sum.listBytes()
	return &a.sums[len(a.sums)-1].tally
}

func (a *lockedAccount) sumDays(sum *cachedSum) error {
	for i := range a.days {
		if sum.days.contains(a.days[i].day) {
			sum.add(&a.days[i].tally)
		}
	}
	return a.t.ledger.store.eachDay(a.id, sum.days, func(d day, stored *tally) {
		if a.cachedDay(d) == nil {
			sum.add(stored)
		}
	})
}

func (a *lockedAccount) sumSpellings(sum *cachedSum, name endpoint) error {
	for _, d := range a.days {
		for i := range d.cached {
			if sum.covers(d.day, d.cached[i].folded) {
				sum.add(new(d.cached[i].tally()))
			}
		}
	}
	if d := a.cachedDay(sum.days.from); sum.days.from == sum.days.to && d != nil && d.isWhole() {
		return nil
	}
	return a.t.ledger.store.eachSpelling(a.id, sum.days, name, func(c *counter) {
		if d := a.cachedDay(c.day); d == nil || d.counter(c.counterName) == nil {
			sum.add(&c.tally)
		}
	})
}

// share returns what the user has added to a pool on a day. It is cached with the member, so a pool's size costs nothing.
func (a *lockedAccount) share(pool userID, d day) *cachedShare {
	for i := range a.shares {
		if s := &a.shares[i]; s.day == d && s.pool == pool {
			return s
		}
	}
	s := cachedShare{pool: pool, day: d}
	if a.day(d).counters > 0 {
		var err error
		if s.tally, s.isStored, err = a.t.ledger.store.tally(memberKey(pool, d, a.id)); err != nil {
			a.t.fail(err)
			return &s
		}
	}
	a.shares = append(a.shares, s)
	a.listBytes += s.listBytes()
	return &a.shares[len(a.shares)-1]
}

func (a *lockedAccount) alerted(mark alertMark) bool {
	if slices.Contains(a.marks, mark) {
		return true
	}
	value, found, err := a.t.ledger.store.latest(alertedKey(a.id, mark))
	size := decoder{data: value}
	raised := found && limitSize(size.int()) == mark.size
	if a.t.fail(err); raised {
		a.marks = append(a.marks, mark)
		a.listBytes += int32(textBytes(mark.limit) + textBytes(string(mark.endpoint)))
	}
	return raised
}

func (a *lockedAccount) receipt(k idempotencyKey) *receipt {
	index := &a.t.ledger.receipts
	for _, week := range slices.Backward(index.weeksOf(a.t.receiptName(a.id, k))) {
		value, found, err := a.t.ledger.store.latest(receiptKey(week, a.id, k))
		if a.t.fail(err); !found {
			continue
		}
		a.t.foundIn = with(a.t.foundIn, usersKey{a.id, k}, week)
		r, err := decodeReceipt(k, value)
		if a.t.fail(err); err == nil && !r.lapsed(time.UnixMilli(index.horizon.Load())) {
			return r
		}
		break
	}
	return nil
}

func (a *lockedAccount) hold(id ulid.ULID) (h *hold) {
	live := a.liveHolds().byExpiry
	live = live[max(0, len(live)-maxOpenHolds):] // A pool may have too many to search.
	if i := slices.IndexFunc(live, func(h *hold) bool { return h.id == id }); i >= 0 {
		h = live[i]
	} else {
		var err error
		h, err = foundHold(a.t.ledger.store.latest(holdKey(id)))
		a.t.fail(err)
	}
	if h == nil || h.user != a.id {
		return nil
	}
	return h
}

// synced returns the store once it has all of the account's writes. Rare lookups wait for that.
func (a *lockedAccount) synced() reader {
	a.t.fail(a.t.ledger.store.await(a.ticket))
	return a.t.ledger.store.reader
}

func (a *lockedAccount) event(id ulid.ULID) *event {
	ev, err := a.synced().event(locateEvent(id))
	if a.t.fail(err); ev == nil || ev.user != a.id || ev.id != id {
		return nil
	}
	return &ev.event
}

func (a *lockedAccount) grant(id ulid.ULID) *grant {
	g, err := a.synced().grant(id)
	if a.t.fail(err); g == nil || g.User != a.id {
		return nil
	}
	return g
}

func (a *lockedAccount) apiKey(id ulid.ULID) *apiKey {
	k, err := a.synced().apiKey(id)
	if a.t.fail(err); k == nil || k.User != a.id {
		return nil
	}
	return k
}

func (a *lockedAccount) newEventID(d day) ulid.ULID {
	at, err := a.t.ledger.positions.next(d, a.t.now, a.day(d).newest)
	a.t.fail(err)
	return eventID(at, d, a.id)
}
