package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/oklog/ulid/v2"
)

// An embeddedLedger is the ledger on a store. Each update changes its accounts in memory and queues its
// writes while it holds their locks, and waits for the disk after it has let go of them.
//
// Locks are taken in this order: settingsLock, accounts by user id, addingKey, the committer.
type embeddedLedger struct {
	store     *store
	clock     func() time.Time
	accounts  *accountCache
	windows   *windowTable
	receipts  receiptIndex
	keyOwners keyOwnerCache
	addingKey sync.Mutex // Two users must not get keys with one hash.
	positions positions
	borrowed  atomic.Int64 // the bytes that the windows, the keys and the filter take
	erasures  erasures

	settingsLock sync.RWMutex
	settings     *settings
}

func newEmbeddedLedger(s *store, clock func() time.Time) (*embeddedLedger, error) {
	l := &embeddedLedger{store: s, clock: clock}
	l.windows = newWindowTable(s.memory.windows, &l.borrowed)
	l.keyOwners.budget, l.keyOwners.borrowed = int(s.memory.keyOwners), &l.borrowed
	l.erasures.turn = make(turnstile, 1)
	return l, firstError(l.reload(), s.eachErasure(func(e *erasure) error {
		l.erasures.close(e)
		return nil
	}))
}

// reload forgets all that is cached of the store. Nothing may be queued for the disk, and no update may run.
func (l *embeddedLedger) reload() (err error) {
	l.accounts = newAccountCache(l.roomForAccounts, l.store.isSynced)
	l.positions = positions{reader: l.store.reader, last: map[day]position{}}
	l.settings, err = l.store.readSettings()
	return firstError(err, l.loadReceiptIndex())
}

func (l *embeddedLedger) roomForAccounts() int64 {
	return max(l.store.memory.accounts-l.borrowed.Load(), l.store.memory.accounts/12)
}

func (l *embeddedLedger) update(ctx context.Context, s scope, decide func(moment, []account) ([]changes, error)) error {
	if slices.ContainsFunc(s.calls, func(u *usage) bool { return !u.apiKey.IsZero() }) {
		return l.tryUpdate(ctx, s, decide) // After an erasure the key would be gone, and the call would bring its user back.
	}
	return l.pastErasures(ctx, func() error { return l.tryUpdate(ctx, s, decide) })
}

func (l *embeddedLedger) tryUpdate(ctx context.Context, s scope, decide func(moment, []account) ([]changes, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.writes > 0 || s.usage {
		if err := l.store.reserve(s); err != nil {
			return err
		}
		defer l.store.release(s)
	}
	t := transactions.Get().(*transaction)
	defer transactions.Put(t)
	users := s.users
	all, last, err := t.run(l, users, decide)
	for more, needed := errors.AsType[moreUsers](err); needed; more, needed = errors.AsType[moreUsers](err) {
		if users, err = more.addedTo(users); err == nil {
			all, last, err = t.run(l, users, decide)
		}
	}
	// Even a refusal waits, since it may rest on a write that is not on disk yet.
	err = firstError(l.store.await(last), hideDamage(err))
	for i := range all {
		if k := all[i].revokedKey; k != nil {
			l.keyOwners.forget(k.hash)
		}
		if all[i].erasure != nil && err == nil {
			err = l.finishErasures(context.WithoutCancel(ctx))
		}
	}
	return err
}

// addedTo fails if it adds nobody, since the update would then run without end.
func (more moreUsers) addedTo(users []userID) ([]userID, error) {
	all := slices.Concat(users, more)
	slices.Sort(all)
	if all = slices.Compact(all); len(all) == len(users) {
		return nil, errBadScope
	}
	return all, nil
}

// A transaction is one update's locks and writes. They are pooled for their buffers.
type transaction struct {
	ledger   *embeddedLedger
	now      time.Time
	locked   []lockedAccount
	accounts []account // the same, as decide takes them
	writes   writes
	failure  error // of the first lookup that failed

	foundIn         map[usersKey]day // the weeks of the receipts that were looked up
	isAddingKey     bool
	changedCounters []counterName
	name            key
}

type usersKey struct {
	user userID
	key  idempotencyKey
}

// receiptName returns a receipt's key without its table and week. It lasts until the next call.
func (t *transaction) receiptName(user userID, k idempotencyKey) key {
	t.name = t.name[:0].user(user).text(string(k))
	return t.name
}

// claimKey fails the update if a key with the hash exists, and lets no other key be added until the update is queued.
func (t *transaction) claimKey(hash keyHash) {
	if !t.isAddingKey {
		t.ledger.addingKey.Lock()
		t.isAddingKey = true
	}
	_, found, err := t.ledger.store.latest(keyHashKey(hash[:]))
	if t.fail(err); found {
		t.fail(firstError(t.ledger.store.await(t.ledger.store.lastQueued()), errKeyExists))
	}
}

var transactions = sync.Pool{New: func() any { return new(transaction) }}

// run returns the changes that it queued, and the ticket that its caller must wait for.
func (t *transaction) run(l *embeddedLedger, users []userID, decide func(moment, []account) ([]changes, error)) (all []changes, last ticket, err error) {
	l.settingsLock.RLock()
	defer l.settingsLock.RUnlock()
	t.ledger = l
	defer t.end()
	for i, user := range users {
		if i > 0 && user <= users[i-1] {
			return nil, 0, errBadScope // Any other order could deadlock.
		}
		t.locked = append(t.locked, lockedAccount{l.accounts.lock(user), t})
	}
	t.now = l.clock()
	for i := range t.locked {
		a := &t.locked[i]
		if err := a.refresh(); err != nil {
			return nil, 0, err
		}
		t.accounts, last = append(t.accounts, a), max(last, a.ticket)
	}
	if pools := t.poolsBeyond(users); pools != nil {
		return nil, 0, pools
	}

	all, err = decide(moment{t.now, l.settings}, t.accounts)
	if err == nil && len(all) != len(users) {
		err = errBadScope
	}
	for i := 0; err == nil && i < len(all); i++ {
		t.locked[i].prepare(&all[i])
	}
	if err = firstError(t.failure, err); err != nil {
		return nil, last, err
	}
	return all, max(last, t.commit(all)), nil
}

// poolsBeyond finds the pools that decide would ask for, which spares it a run.
func (t *transaction) poolsBeyond(users []userID) (pools moreUsers) {
	for _, a := range t.locked {
		if parent := a.storedQuota.Parent; parent != "" {
			if _, isLocked := slices.BinarySearch(users, parent); !isLocked {
				pools = append(pools, parent)
			}
		}
	}
	return pools
}

// commit changes the accounts in memory and queues the same changes for the disk. It cannot fail.
func (t *transaction) commit(all []changes) ticket {
	defer func() {
		if cause := recover(); cause != nil {
			t.ledger.store.fail(fmt.Errorf("memory may no longer match the disk: %v", cause))
			panic(cause)
		}
	}()
	for i := range all {
		t.locked[i].apply(&all[i])
	}
	if t.writes.isEmpty() {
		return 0
	}
	queued := t.ledger.store.submit(&t.writes)
	for _, a := range t.locked {
		a.ticket = queued
	}
	return queued
}

func (t *transaction) fail(err error) { t.failure = firstError(t.failure, err) }

func (t *transaction) end() {
	if t.isAddingKey {
		t.ledger.addingKey.Unlock()
	}
	for _, a := range t.locked {
		t.ledger.accounts.unlock(a.cachedAccount)
	}
	clear(t.locked)
	t.locked, t.accounts, t.failure, t.foundIn, t.isAddingKey = t.locked[:0], t.accounts[:0], nil, nil, false
	t.writes.reset()
}

func (l *embeddedLedger) configure(ctx context.Context, decide func(view) (settings, *auditEntry, error)) error {
	l.settingsLock.Lock()
	defer l.settingsLock.Unlock()
	if err := firstError(ctx.Err(), l.store.needRoom(roomForAdmin), l.store.await(l.store.lastQueued())); err != nil {
		return err
	}
	now := l.clock()
	var next settings
	var entry *auditEntry
	err := l.view(ctx, l.store.reader, moment{now, l.settings}, func(v view) (err error) {
		next, entry, err = decide(v)
		return err
	})
	var w writes
	if err == nil && entry != nil {
		var at position
		at, err = l.positions.next(auditTrail, now, 0)
		w.putAudit(at, entry)
	}
	if err != nil {
		return err
	}
	w.putSettings(l.settings, &next)
	if err := l.store.commit(&w); err != nil {
		return err
	}
	l.settings = &next
	return nil
}

func (l *embeddedLedger) read(ctx context.Context, use func(view) error) error {
	return l.pastErasures(ctx, func() error {
		l.settingsLock.RLock()
		at, frozen := moment{l.clock(), l.settings}, l.store.db.NewSnapshot()
		l.settingsLock.RUnlock()
		return l.store.readDurable(frozen, func(r reader) error { return l.view(ctx, r, at, use) })
	})
}

// A caller learns a hold's id only once it is on disk, so the queue need not be searched.
func (l *embeddedLedger) holdUser(ctx context.Context, id ulid.ULID) (userID, error) {
	h, err := foundHold(l.store.get(holdKey(id)))
	if err = firstError(ctx.Err(), err); h == nil || err != nil {
		return "", hideDamage(err)
	}
	return h.user, nil
}

// positions hands out the places of events and audit entries. Each day has its own
// sequence, so that a clock which was a year ahead misdates no later event.
type positions struct {
	reader reader

	mu   sync.Mutex
	last map[day]position // of the days that have been written to since the start
}

// auditTrail stands in for a day, so that audit entries have a sequence of their own.
const auditTrail day = -1 << 31

// next returns a position that is new on its day, and follows after.
func (p *positions) next(d day, now time.Time, after position) (position, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, known := p.last[d]
	if !known {
		prefix := eventPrefix(d)
		if d == auditTrail {
			prefix = key{tableAudit}
		}
		err := p.reader.iterate(prefix, prefix.end(), func(it *pebble.Iterator) error {
			if it.Last() {
				parts := decoder{data: it.Key()[len(prefix):]}
				last = position(parts.bigEndian(8))
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	p.last[d] = max(last+1, after+1, positionAt(now))
	return p.last[d], nil
}
