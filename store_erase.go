package main

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// An erasure's update only notes it in tableErasures. From then on the accounts of its user and its heir cannot
// be loaded, so the rest needs no lock: it is done in small commits, which may be repeated after a crash.
type erasures struct {
	turn     turnstile
	closed   sync.Map // the ids of those accounts
	purgedAt time.Time
}

var errErasing = &fault{code: codeOverloaded, detail: "a user is being erased; try again"}

func (x *erasures) close(e *erasure) {
	x.closed.Store(e.user, nil)
	x.closed.Store(e.heir, nil)
}

func (x *erasures) isClosed(user userID) bool {
	_, closed := x.closed.Load(user)
	return closed
}

func (r reader) eachErasure(visit func(*erasure) error) error {
	return r.scan(key{tableErasures}, key{tableErasures + 1}, func(k key, value []byte) error {
		return visit(&erasure{user: userID(value), heir: userID(k[1:])})
	})
}

func (r reader) unfinishedErasure() (first *erasure, err error) {
	err = r.eachErasure(func(e *erasure) error {
		first = e
		return errEnough
	})
	return first, err
}

func (a *lockedAccount) beginErasure(e *erasure) {
	w := &a.t.writes
	w.put(erasureKey(e.heir), []byte(e.user))
	// Both have the terms while the totals move, so that an invoice run meanwhile is right.
	w.putQuota(e.user, a.storedQuota, e.quota)
	w.putQuota(e.heir, noQuota, e.quota)
	a.t.ledger.erasures.close(e)
	a.loadedOn = 0
}

// pastErasures makes a call again if it has met an erasure, once that has finished.
func (l *embeddedLedger) pastErasures(ctx context.Context, call func() error) error {
	for {
		if err := call(); err == nil || !errors.Is(err, errErasing) {
			return err
		}
		if err := l.finishErasures(ctx); err != nil {
			return err
		}
	}
}

// finishErasures is called by whoever has begun one or has met one, and by the retention chore.
func (l *embeddedLedger) finishErasures(ctx context.Context) error {
	end, err := l.erasures.turn.takeTurn(ctx)
	defer end()
	if err = firstError(err, l.store.await(l.store.lastQueued())); err != nil {
		return err
	}
	return hideDamage(l.store.eachErasure(func(e *erasure) error {
		return (&eraser{erasure: e, ledger: l, reader: l.store.until(ctx), w: bulkWrites{store: l.store}}).run()
	}))
}

type eraser struct {
	*erasure
	reader
	ledger *embeddedLedger
	w      bulkWrites

	// The caches forget these with the next commit.
	accounts []userID
	keys     []keyHash
}

func (e *eraser) run() error {
	var days []day
	err := e.eachDay(e.user, allDays, func(d day, _ *tally) { days = append(days, d) })
	for _, step := range []func() error{
		e.removeKeys, e.removeHolds, e.removeGrants, e.removeAlerts, e.scrubAudit,
		func() error { return firstError(e.removeByDay(tableReceipts), e.removeByDay(tableAlerted)) },
		func() error { return e.removeEvents(days) },
		func() error { return e.leavePools(days) },
		e.handOverMembers,
		func() error { return e.handOverCounters(days) },
		e.finish,
	} {
		if err == nil {
			err = step()
		}
		if err == nil {
			err = e.commit()
		}
	}
	if err == nil {
		e.ledger.erasures.closed.Delete(e.user)
		e.ledger.erasures.closed.Delete(e.heir)
	}
	return err
}

func (e *eraser) commit() error {
	if err := e.w.commit(); err != nil {
		return err
	}
	slices.Sort(e.accounts)
	for _, user := range slices.Compact(e.accounts) {
		a := e.ledger.accounts.lock(user)
		a.loadedOn = 0
		e.ledger.accounts.unlock(a)
	}
	for _, hash := range e.keys {
		e.ledger.keyOwners.forget(hash)
	}
	e.accounts, e.keys = nil, nil
	return nil
}

func (e *eraser) commitIfLarge() error {
	if !e.w.isLarge() {
		return e.interrupted()
	}
	return e.commit()
}

// each visits the keys with a prefix, and commits between visits.
func (e *eraser) each(prefix key, visit func(k key, value []byte) error) error {
	return e.scan(prefix, prefix.end(), func(k key, value []byte) error {
		if err := visit(k, value); err != nil {
			return err
		}
		return e.commitIfLarge()
	})
}

func (e *eraser) removeKeys() error {
	return e.each(keyOwnerPrefix(e.user), func(_ key, hash []byte) error {
		k, err := e.apiKeyByHash(hash)
		if k == nil {
			return firstError(err, errDamagedRecord)
		}
		e.w.deleteAPIKey(k)
		e.keys = append(e.keys, k.hash)
		return nil
	})
}

// removeHolds reads everyone's, since an index of the ended ones would cost each hold another key.
func (e *eraser) removeHolds() error {
	id := encoder(nil).text(string(e.user))
	return e.each(key{tableHolds}, func(k key, value []byte) error {
		if !bytes.Contains(value, id) {
			return nil
		}
		switch h, err := decodeHold(value); {
		case err != nil:
			return err
		case h.user == e.user:
			e.w.closeHold(h)
			if e.w.delete(k); h.pool != "" {
				e.accounts = append(e.accounts, h.pool)
			}
		case h.pool == e.user:
			e.w.closeHold(h)
			h.pool = e.heir
			e.w.putHold(h)
			e.accounts = append(e.accounts, h.user)
		}
		return nil
	})
}

func (e *eraser) removeGrants() error {
	return e.each(grantOwnerPrefix(e.user), func(k key, _ []byte) error {
		g, err := e.indexedGrant(k)
		if err == nil {
			e.w.delete(k)
			e.w.delete(grantKey(g.ID))
			e.w.delete(unspentKey(g))
		}
		return err
	})
}

func (e *eraser) removeAlerts() error {
	marker := e.marker()
	return e.each(key{tableOutbox}, func(k key, value []byte) error {
		if !bytes.Contains(value, marker) {
			return nil
		}
		// A damaged one would be abandoned in any case.
		if a, err := decodeDocument[alert](value); err != nil || e.isAbout(a) {
			e.w.delete(k)
		}
		return nil
	})
}

func (e *eraser) scrubAudit() error {
	return e.each(key{tableAudit}, func(k key, value []byte) error {
		if scrubbed := e.scrub(value); scrubbed != nil {
			e.w.put(k, scrubbed)
		}
		return nil
	})
}

// removeByDay takes a table that is keyed by a day and then a user.
func (e *eraser) removeByDay(table byte) error {
	days, err := e.daysIn(table, allDays)
	for i := 0; i < len(days) && err == nil; i++ {
		err = e.each(newKey(table).day(days[i]).user(e.user), func(k key, _ []byte) error {
			e.w.delete(k)
			return nil
		})
	}
	return err
}

// eachEventOf follows a user's links on a day, as far as retention has left them.
func (e *eraser) eachEventOf(user userID, d day, visit func(*storedEvent, *storedDay) error) error {
	row, err := e.day(user, d)
	if err != nil {
		return err
	}
	return e.iterate(eventPrefix(d), eventPrefix(d+1), func(it *pebble.Iterator) error {
		for next := row.newest; next != 0 && seekExactly(it, eventKey(d, next)); {
			ev, err := decodeEvent(it.Key(), it.Value())
			if err == nil {
				next, err = ev.previous, visit(&ev, &row)
			}
			if err != nil {
				return err
			}
		}
		return it.Error()
	})
}

func seekExactly(it *pebble.Iterator, k key) bool { return it.SeekGE(k) && bytes.Equal(it.Key(), k) }

func (e *eraser) removeEvents(days []day) error {
	return e.iterate(key{tableVoids}, key{tableVoids + 1}, func(voids *pebble.Iterator) (err error) {
		for i := 0; i < len(days) && err == nil; i++ {
			err = e.eachEventOf(e.user, days[i], func(ev *storedEvent, row *storedDay) error {
				if e.w.delete(eventKey(ev.day, ev.position())); seekExactly(voids, voidKey(ev.day, ev.position())) {
					e.w.delete(voids.Key())
				}
				// Each commit leaves the day's row pointing at the events that are left.
				if row.newest = ev.previous; row.newest == 0 || e.w.isLarge() {
					e.w.putDay(e.user, row)
				}
				return firstError(voids.Error(), e.commitIfLarge())
			})
		}
		return err
	})
}

func (e *eraser) leavePools(days []day) error {
	prefix := membershipPrefix(e.user)
	return e.each(prefix, func(k key, _ []byte) error {
		pool := userID(k[len(prefix)+1:])
		for _, d := range days {
			added, found, err := e.tally(memberKey(pool, d, e.user))
			if found && err == nil {
				e.w.delete(memberKey(pool, d, e.user))
				e.w.putMemberTotal(pool, &memberTotal{d, e.heir, added}, true)
			}
			if err = firstError(err, e.commitIfLarge()); err != nil {
				return err
			}
		}
		e.w.delete(k)
		return nil
	})
}

// handOverMembers makes the heir the pool of all that former members used.
func (e *eraser) handOverMembers() error {
	return e.each(newKey(tableMembers).user(e.user), func(k key, value []byte) error {
		_, added, err := decodeMemberTotal(k, value)
		if err != nil {
			return err
		}
		err = e.eachEventOf(added.member, added.day, func(ev *storedEvent, _ *storedDay) error {
			if ev.pool == e.user {
				ev.pool = e.heir
				e.w.putEvent(ev)
			}
			return e.commitIfLarge()
		})
		e.w.delete(k)
		e.w.delete(membershipPrefix(added.member).user(e.user))
		e.w.putMemberTotal(e.heir, &added, true)
		e.accounts = append(e.accounts, added.member)
		return err
	})
}

// handOverCounters commits only between billing cycles, so that no invoice row is ever split.
func (e *eraser) handOverCounters(days []day) error {
	heir, err := e.standing(e.heir, e.ledger.clock())
	if err != nil {
		return err
	}
	for i, d := range days {
		row, err := e.day(e.user, d)
		row.newest = 0
		e.w.delete(dayKey(e.user, d))
		e.w.putDay(e.heir, &row)
		err = firstError(err, e.counters(e.user, span{d, d}, func(c *counter) error {
			e.w.delete(counterKey(e.user, c.counterName))
			e.w.putCounter(e.heir, c)
			return nil
		}))
		if err == nil && i+1 < len(days) && days[i+1] > heir.quota().Billing.cycle(d).to {
			err = e.commitIfLarge()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) finish() error {
	e.ledger.windows.set(e.user, nil, e.ledger.clock())
	e.w.delete(quotaKey(e.user))
	e.w.delete(erasureKey(e.heir))
	e.w.put(metaKey(metaPurgeDue), []byte(e.heir))
	return nil
}
