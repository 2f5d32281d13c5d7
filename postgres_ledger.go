//go:build postgres

package main

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oklog/ulid/v2"
)

// A postgresLedger is the ledger in a database that any number of instances share. It runs concurrent updates as one
// transaction, a group: one round trip locks and fetches, the rules decide, and a second one writes and commits.
//
// Locks are taken in this order: the settings, accounts by user id, the audit trail.
type postgresLedger struct {
	db       *database
	clock    func() time.Time
	instance int64
	settings atomic.Pointer[storedSettings] // the latest that a transaction has loaded

	updates     groupQueue[*pgUpdate]
	keyLookups  groupQueue[*sharedLookup[keyHash, keyOwner]]
	holdLookups groupQueue[*sharedLookup[ulid.ULID, userID]]

	erasures turnstile // One at a time takes a connection, which it may keep for long.

	cache     pgCache
	positions lanePositions

	groupSizes, groupTimes *histogram
}

type postgresOptions struct {
	url        string
	clock      func() time.Time
	cacheBytes int64
	forRestore bool // It takes a database whose last restore did not finish.
	mustExist  bool // It neither makes nor migrates the schema.
	log        *slog.Logger
}

func openPostgresLedger(ctx context.Context, options postgresOptions) (*postgresLedger, error) {
	db, err := connectDatabase(ctx, options.url, options.log)
	if err != nil {
		return nil, err
	}
	if err := db.migrate(ctx, &options); err != nil {
		db.close()
		return nil, err
	}
	l := &postgresLedger{
		db: db, clock: options.clock, instance: rand.Int64N(1 << 40), cache: pgCache{budget: options.cacheBytes},
		erasures: make(turnstile, 1), groupSizes: newHistogram(1, 1, 2, 4, 8, 16, 32, 64, 128, 512, 2048), groupTimes: newDurationHistogram(),
	}
	l.positions.changeLane()
	l.settings.Store(&storedSettings{version: -1})
	l.updates.run, l.keyLookups.run, l.holdLookups.run = l.runGroup, l.findKeyOwners, l.findHoldUsers
	return l, nil
}

func (l *postgresLedger) close() {
	l.releaseAlerts()
	l.db.close()
}

// ping fails unless a primary with a schema that this meterd knows answers.
func (l *postgresLedger) ping(ctx context.Context) error {
	return l.db.transact(ctx, l.db.writers, callLimit, func(t *pgTransaction) error {
		t.exec("begin isolation level repeatable read read write")
		_, err := l.newView(t)
		return err
	})
}

// A pgUpdate is one call of update.
type pgUpdate struct {
	scope
	decide   func(moment, []account) ([]changes, error)
	panicked any
	erasures []*erasure
}

func (l *postgresLedger) update(ctx context.Context, s scope, decide func(moment, []account) ([]changes, error)) error {
	for i := 1; i < len(s.users); i++ {
		if s.users[i] <= s.users[i-1] {
			return errBadScope
		}
	}
	u, since := &pgUpdate{scope: s, decide: decide}, time.Now()
	for {
		err := l.updates.submit(ctx, u, max(1, s.writes), since)
		if u.panicked != nil {
			panic(u.panicked)
		}
		// Locks that are taken late could deadlock, so a call that needs more joins the next group.
		if more, needsMore := errors.AsType[moreUsers](err); needsMore {
			u.users = sortedUsers(slices.Concat(u.users, more))
			continue
		}
		if errors.Is(err, errBeingErased) && time.Since(since) < queueLimit/2 {
			time.Sleep(time.Since(since)/4 + time.Millisecond) // Most erasures take a moment.
			continue
		}
		for i := 0; i < len(u.erasures) && err == nil; i++ {
			err = l.finishErasure(context.WithoutCancel(ctx), u.erasures[i].user)
		}
		return err
	}
}

func sortedUsers(users []userID) []userID {
	slices.Sort(users)
	return slices.Compact(users)
}

// runGroup runs the calls one by one if the database refuses their group, so that only the call at fault fails.
func (l *postgresLedger) runGroup(ctx context.Context, calls []*queued[*pgUpdate]) {
	started := time.Now()
	err := l.commitGroup(ctx, calls)
	for errors.Is(err, errAccountJustMade) || refusalOf(err).ConstraintName == "events_in_order" {
		l.positions.changeLane()
		err = l.commitGroup(ctx, calls)
	}
	l.groupSizes.observe(int64(len(calls)))
	l.groupTimes.observe(int64(time.Since(started)))
	if err == nil {
		return
	}
	_, isFault := errors.AsType[*fault](err)
	for i, c := range calls {
		switch refused := refusalOf(err); {
		case len(calls) > 1 && !isFault:
			l.runGroup(ctx, calls[i:i+1])
		case refused.Code == sqlUniqueViolation && refused.ConstraintName == "one_key_for_a_hash":
			c.err = firstError(l.db.transact(ctx, l.db.writers, callLimit, confirmAlone), errKeyExists)
		default:
			c.err = err
		}
	}
}

func confirmAlone(t *pgTransaction) error {
	t.begin(noLock, idleLimit, lockLimit)
	return t.confirm()
}

// lanePositions hands out the places of events. A place is unique on its day in the whole ledger, as the embedded store
// needs it to be. Instances keep to different lanes; two that meet in one are told by an index, and one moves on.
type lanePositions struct {
	mu   sync.Mutex
	lane position
	last map[day]position
}

const positionLanes = 64

func (p *lanePositions) changeLane() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lane = rand.N[position](positionLanes)
}

func (p *lanePositions) next(d day, now time.Time, after position) position {
	p.mu.Lock()
	defer p.mu.Unlock()
	least := max(p.last[d]+1, after+1, positionAt(now))
	p.last = with(p.last, d, least+(p.lane-least)%positionLanes)
	return p.last[d]
}

// A sharedLookup is a question that is asked of the database together with others. No answer is cached,
// so a revocation binds the very next call on every instance.
type sharedLookup[K comparable, V any] struct {
	key   K
	found V
}

func lookUpShared[K comparable, V any](ctx context.Context, queue *groupQueue[*sharedLookup[K, V]], key K) (V, error) {
	asked := &sharedLookup[K, V]{key: key}
	err := queue.submit(ctx, asked, 1, time.Now())
	return asked.found, err
}

func answerShared[K comparable, V any](ctx context.Context, db *database, calls []*queued[*sharedLookup[K, V]], ask func(*pgTransaction, []K, map[K]V)) {
	keys, found := make([]K, len(calls)), make(map[K]V, len(calls))
	for i, c := range calls {
		keys[i] = c.call.key
	}
	err := db.transact(ctx, db.writers, callLimit, func(t *pgTransaction) error {
		t.exec(`select set_config('enable_seqscan', 'off', true)`) // Statements that are sent together are one transaction.
		ask(t, keys, found)
		return t.send()
	})
	for _, c := range calls {
		c.call.found, c.err = found[c.call.key], err
	}
}

func (l *postgresLedger) keyOwner(ctx context.Context, hash keyHash) (keyOwner, error) {
	return lookUpShared(ctx, &l.keyLookups, hash)
}

func (l *postgresLedger) findKeyOwners(ctx context.Context, calls []*queued[*sharedLookup[keyHash, keyOwner]]) {
	answerShared(ctx, l.db, calls, func(t *pgTransaction, hashes []keyHash, owners map[keyHash]keyOwner) {
		collect(t, scanAPIKey, func(_ userID, k *apiKey) { owners[k.hash] = k.owner() },
			`select `+apiKeyRows.columns+` from meterd.api_keys where hash = any($1)`, column(hashes, func(h keyHash) []byte { return h[:] }))
	})
}

func (l *postgresLedger) holdUser(ctx context.Context, id ulid.ULID) (userID, error) {
	return lookUpShared(ctx, &l.holdLookups, id)
}

func (l *postgresLedger) findHoldUsers(ctx context.Context, calls []*queued[*sharedLookup[ulid.ULID, userID]]) {
	answerShared(ctx, l.db, calls, func(t *pgTransaction, ids []ulid.ULID, users map[ulid.ULID]userID) {
		collect(t, scanHold, func(user userID, h *hold) { users[h.id] = user }, `select user_id, pool, body from meterd.holds where id = any($1)`, column(ids, uuid))
	})
}

// column makes one array of a statement's arguments.
func column[R, C any](rows []R, of func(R) C) []C {
	values := make([]C, len(rows))
	for i, row := range rows {
		values[i] = of(row)
	}
	return values
}

func userColumn(users []userID) []string {
	return column(users, func(u userID) string { return string(u) })
}
