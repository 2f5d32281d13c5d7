package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A txn is one call's turn with its users' accounts. It changes them in
// memory and collects the matching writes; the disk is awaited after every
// lock is released.
//
// Locks are taken in this order: meter.settings, accounts by user id, the committer.
type txn struct {
	*meter
	changes
	latest   latest
	now      time.Time
	today    day
	accounts []*account // sorted by user
	counted  []countedRow
}

// A countedRow is a counter as one change left it.
type countedRow struct {
	user userID
	day  day
	counter
}

func compareRows(a, b countedRow) int {
	if a.user != b.user {
		return cmp.Compare(a.user, b.user)
	}
	return cmp.Or(cmp.Compare(a.day, b.day), cmp.Compare(a.endpoint(), b.endpoint()))
}

var txnPool = sync.Pool{New: func() any { return new(txn) }}

// A scope is what a txn needs for itself.
type scope struct {
	users     []userID // sorted, each once
	writes    int      // places in the commit queue
	usage     bool     // it adds usage, which a filling disk refuses first
	exclusive bool     // it changes plans or closes days
}

// transact is the one write path. If work fails, nothing is stored. Either
// way it returns only when all that work could see is on disk, so no answer
// rests on a write that a crash could take back.
func (m *meter) transact(s scope, work func(*txn) error) error {
	if s.writes > 0 || s.usage {
		room := roomForAdmin
		if s.usage {
			room = roomForUsage
		}
		if err := m.store.needRoom(room); err != nil {
			return err
		}
		if err := m.store.reserve(s.writes); err != nil {
			return err
		}
		defer m.store.release(s.writes)
	}
	t := txnPool.Get().(*txn)
	t.meter, t.latest = m, latest{store: m.store, changes: &t.changes}
	defer txnPool.Put(t)
	for {
		last, ran, err := t.attempt(s, work)
		if err = firstError(m.store.await(last), err); ran || err != nil {
			return err
		}
	}
}

// withAccount is transact for one user.
func (m *meter) withAccount(user userID, writes int, work func(*txn, *account) error) error {
	return m.transact(scope{users: []userID{user}, writes: writes}, func(t *txn) error {
		return work(t, t.accounts[0])
	})
}

// attempt runs work under its locks and returns the ticket to wait for. It
// does not run if an account is due for reloading but still ahead of the store.
func (t *txn) attempt(s scope, work func(*txn) error) (last ticket, ran bool, err error) {
	t.lock(s)
	defer func() {
		if cause := recover(); cause != nil {
			// Memory may no longer match the disk, so nothing more can be trusted to it.
			t.store.fail(fmt.Errorf("panic in a transaction: %v", cause))
			err = errNoWrites
		}
		t.unlock(s)
	}()
	t.now = t.clock()
	t.today, last = t.openDay(t.now), t.settingsTicket
	for _, a := range t.accounts {
		if a.today.day != t.today || t.now.Before(a.lastExpiry) {
			if !t.store.isSynced(a.ticket) {
				return a.ticket, false, nil
			}
			if err := t.load(a); err != nil {
				return 0, false, err
			}
		}
		a.dropExpiredHolds(t.now)
		last = max(last, a.ticket)
	}

	err = work(t)
	if t.isEmpty() {
		return last, true, err
	}
	if err == nil {
		t.putCounted()
		if last = t.store.submit(&t.changes); s.exclusive {
			t.settingsTicket = last
		}
	}
	for _, a := range t.accounts {
		if err == nil {
			a.ticket = last
		} else {
			a.invalidate() // undoes what work did to it
		}
	}
	return last, true, err
}

func (t *txn) lock(s scope) {
	if s.exclusive {
		t.settings.Lock()
	} else {
		t.settings.RLock()
	}
	for _, user := range s.users {
		t.accounts = append(t.accounts, t.cache.lock(user))
	}
}

func (t *txn) unlock(s scope) {
	for _, a := range t.accounts {
		t.cache.unlock(a)
	}
	if s.exclusive {
		t.settings.Unlock()
	} else {
		t.settings.RUnlock()
	}
	clear(t.accounts)
	clear(t.counted)
	t.accounts, t.counted = t.accounts[:0], t.counted[:0]
	t.latest.close()
	t.reset()
}

func (t *txn) account(user userID) *account {
	i, _ := slices.BinarySearchFunc(t.accounts, user, func(a *account, user userID) int {
		return cmp.Compare(a.user, user)
	})
	return t.accounts[i]
}

func (t *txn) load(a *account) (err error) {
	a.today, a.cycle, a.extras = dayUsage{}, cycleUsage{}, noExtras
	if a.quota, err = t.store.quota(a.user); err != nil {
		return err
	}
	var today dayUsage
	var holds []hold
	err = t.store.user(a.user, func(rows userRows) (err error) {
		if today, err = rows.dayUsage(t.today); err == nil {
			holds, err = rows.openHolds(t.today)
		}
		return err
	})
	if err == nil {
		a.today = today
		a.setHolds(holds)
	}
	return err
}

// dayUsage returns a user's day. One that is not in memory has no writes on
// their way, so the store has all of it.
func (t *txn) dayUsage(a *account, d day) (*dayUsage, error) {
	if cached := a.cachedDay(d); cached != nil {
		return cached, nil
	}
	var loaded dayUsage
	err := t.store.user(a.user, func(rows userRows) (err error) {
		loaded, err = rows.dayUsage(d)
		return err
	})
	if err != nil {
		return nil, err
	}
	more := a.own()
	more.otherDays = append(more.otherDays, loaded)
	return a.cachedDay(d), nil
}

// cycleUsage returns the billing cycle that holds d, summed from its days.
func (t *txn) cycleUsage(a *account, d day) (cycleUsage, error) {
	if cached := a.cachedCycle(d); cached != nil {
		return *cached, nil
	}
	cycle := cycleUsage{days: a.quota.Billing.cycle(d)}
	if cycle.days.contains(a.today.day) {
		cycle.used = a.today.used
	}
	for _, cached := range a.otherDays {
		if cycle.days.contains(cached.day) {
			cycle.used += cached.used
		}
	}
	err := t.store.user(a.user, func(rows userRows) error {
		return rows.counters(cycle.days, func(d day, c counter) error {
			if a.cachedDay(d) == nil {
				cycle.used += c.quantity
			}
			return nil
		})
	})
	if err == nil && cycle.days.contains(t.today) {
		a.cycle = cycle
	} else if err == nil {
		more := a.own()
		more.otherCycles = append(more.otherCycles, cycle)
	}
	return cycle, err
}

// count adds to a counter and to every sum that includes it.
func (t *txn) count(a *account, today *dayUsage, row *counter, change total) {
	row.add(change)
	today.used += change.quantity
	if cycle := a.cachedCycle(today.day); cycle != nil {
		cycle.used += change.quantity
	}
	t.counted = append(t.counted, countedRow{a.user, today.day, *row})
}

// putCounted writes the last state of each counter, since a batch may change one many times.
func (t *txn) putCounted() {
	slices.SortStableFunc(t.counted, compareRows)
	for i := range t.counted {
		if row := &t.counted[i]; i+1 == len(t.counted) || compareRows(*row, t.counted[i+1]) != 0 {
			t.putCounter(row.user, row.day, &row.counter)
		}
	}
}

// gauges appends the user's gauges on day d.
func (t *txn) gauges(gauges []gauge, a *account, binding *terms, d day, endpoints endpointLimits) ([]gauge, error) {
	today, err := t.dayUsage(a, d)
	var cycle cycleUsage
	if err == nil && binding.Monthly != 0 {
		cycle, err = t.cycleUsage(a, d)
	}
	if err != nil {
		return nil, err
	}
	return t.calendar.measure(gauges, binding, today, cycle, endpoints, a.holds), nil
}
